"""From settings to a model."""

from __future__ import annotations

from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.models.tool_support import lacks_tools
from deep_worker.net import close_clients
from deep_worker.providers.anthropic import AnthropicModel
from deep_worker.providers.base import Model, ModelError
from deep_worker.providers.chat import ChatModel
from deep_worker.providers.json_mode import JsonModeModel
from deep_worker.providers.responses import ResponsesModel
from deep_worker.providers.scripted import ScriptedModel

__all__ = ["close_clients", "open_model"]


async def open_model(settings: Settings, home: Home | None = None) -> Model:
    """Cheap enough to call every turn, as connections are shared. Raises ModelError.

    With `home`, where the catalogue keeps its lists, a model that is listed without tools gets JSON mode.
    """
    model = await _open_provider(settings)
    if settings.tool_mode == "json" or (settings.tool_mode is None and home and await lacks_tools(settings, home)):
        return JsonModeModel(model, settings)
    return model


async def _open_provider(settings: Settings) -> Model:
    if problem := settings.model_problem():
        raise ModelError("account" if settings.model else "fatal", problem)
    if settings.provider == "scripted":
        return await ScriptedModel.open(settings.model or "")
    if settings.provider == "claude-code":
        from deep_worker.providers.claude_code_sdk_provider import ClaudeCodeChatModel

        return await ClaudeCodeChatModel.open(settings)
    key = settings.api_key or ""
    if not (key.isascii() and key.isprintable()):
        raise ModelError(
            "account",
            f"The API key for {settings.provider} holds a line break or another character that no key has. "
            f"Copy it again, and run `dwcli config set apiKeys.{settings.provider} KEY`.",
        )
    if settings.provider == "openai":
        return await ResponsesModel.open(settings)
    return await (AnthropicModel if settings.provider == "anthropic" else ChatModel).open(settings)
