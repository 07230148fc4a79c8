"""This module opens the model that the settings name, in the wire format of its provider's row."""

from __future__ import annotations

import asyncio

from deep_worker import net
from deep_worker.config.paths import Home
from deep_worker.config.providers import WireFormat
from deep_worker.config.settings import Settings
from deep_worker.models.facts import lacks_tools, model_facts
from deep_worker.providers import claude_options
from deep_worker.providers.base import Model, ModelError
from deep_worker.providers.json_mode import JsonModeModel
from deep_worker.providers.stream import HttpModel
from deep_worker.providers.text_calls import TextCallModel

_CLAUDE = ("anthropic-messages", "claude-cli")


def check_provider(settings: Settings) -> None:
    """Raise Refused for a script that cannot be played, or CapabilityError for a missing extra. This blocks."""
    if settings.row.wire == "script" and settings.model:
        from deep_worker.providers.scripted import check_script

        check_script(settings.model)
    elif settings.row.wire == "claude-cli":
        from deep_worker.providers.claude_code_process import find_cli

        find_cli()
    elif settings.row.cloud:
        from deep_worker.providers.clouds import check_extra

        check_extra(settings)


def output_limit(settings: Settings, larger_output: bool) -> int | None:
    """Return the limit on a reply's tokens that a request carries, if it carries one."""
    if settings.row.wire in _CLAUDE:
        return claude_options.max_tokens(settings, larger_output)
    return None


def tuning_warnings(settings: Settings) -> list[str]:
    """Name each of the temperature, effort and output limit that the model cannot take as it was given."""
    return claude_options.claude_options(settings).warnings if settings.row.wire in _CLAUDE and settings.model else []


def _http_format(wire: WireFormat) -> type[HttpModel]:
    if wire == "anthropic-messages":
        from deep_worker.providers.anthropic import AnthropicModel

        return AnthropicModel
    if wire == "openai-responses":
        from deep_worker.providers.responses import ResponsesModel

        return ResponsesModel
    from deep_worker.providers.chat import ChatModel

    return ChatModel


async def open_model(settings: Settings, home: Home | None = None) -> Model:
    """Open the model. Connections are shared, so this is cheap enough for every turn. Raises ModelError.

    Given `home`, where model lists are cached, it chooses JSON mode for a model that is small or listed without tools.
    """
    if problem := settings.model_problem():
        raise ModelError("account" if settings.model else "fatal", problem)
    model: Model
    if settings.row.wire == "script":
        from deep_worker.providers.scripted import ScriptedModel

        model = await asyncio.to_thread(ScriptedModel, settings.model or "")
    elif settings.row.wire == "claude-cli":
        from deep_worker.providers.claude_code_sdk_provider import ClaudeCodeChatModel

        model = ClaudeCodeChatModel(settings=settings)
    elif settings.row.cloud:
        from deep_worker.providers.clouds import open_cloud_model

        model = await open_cloud_model(settings)
    else:
        model = _http_format(settings.row.wire)(settings, net.client_for(settings.base_url, settings.env))
    if settings.tool_mode != "native":
        is_small = bool(home) and settings.row.self_hosted and (await model_facts(settings, settings.config)).is_small
        if is_small or settings.tool_mode == "json" or (home and await lacks_tools(settings, home)):
            return JsonModeModel(model, settings, is_small)
    return TextCallModel(model, settings) if settings.row.uses_http else model
