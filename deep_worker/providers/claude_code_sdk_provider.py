"""Claude through the Claude Code CLI of `claude-agent-sdk`.

The CLI normally runs the agent loop and keeps the history. Here the engine does: each step writes the history as a
transcript, has a new CLI resume it for one reply, and reads that reply from the raw stream.
"""

from __future__ import annotations

import asyncio
import json
import os
import uuid
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from deep_worker.config.file import Config, Env
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Settings
from deep_worker.log.parts import Usage
from deep_worker.providers import failures, wire
from deep_worker.providers.anthropic import MessageDecoder, api_message, name_refused_setting
from deep_worker.providers.base import Completion, Conversation, ModelError, OnDelta, Unfinished
from deep_worker.providers.claude_code_process import Event, MissingRequirement, find_cli, run
from deep_worker.providers.claude_options import claude_options, max_tokens

__all__ = ["ClaudeCodeChatModel", "search_web"]

_SEARCH_PROMPT = b"Call WebSearch once, with the user's message as the query. Do nothing else."
_SEARCH_SECONDS = 180
# The CLI's names for failures that it reports without a status.
_STATUSES = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429, "invalid_request": 400}


class ClaudeCodeChatModel:
    """Pass an instance to `create_cli_agent` as its model. Raises CapabilityError without the extra or a key."""

    def __init__(self, model: str | None = None, *, settings: Settings | None = None) -> None:
        find_cli()
        flags = {"provider": "claude-code", "model": model}
        settings = settings or Settings(flags, os.environ, config_in_force(Home()))
        self.provider, self.name = settings.provider, settings.model or ""
        self._api = _anthropic(settings.env, settings.config, self.name, settings.base_url)
        self._settings, self._idle_timeout = settings, settings.idle_timeout

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        arguments, files, content = await asyncio.to_thread(_request, conversation, self.name)
        arguments += _effort_arguments(self._settings)
        output_limit = max_tokens(self._settings, larger_output)
        variables = _variables(self._settings, output_limit)
        reply, now = _Reply(self._api, conversation, on_delta), asyncio.get_running_loop().time
        tools = conversation.tools
        try:
            async with run(self._api, arguments, files, content, self._idle_timeout, tools, variables) as cli:
                while (event := await cli.receive())["type"] != "result":
                    if reply.feed(event):
                        cli.deadline.reschedule(now() + self._idle_timeout)
            return reply.completion(event, output_limit)
        except ModelError as error:
            conversation.unfinished += reply.unfinished()
            raise name_refused_setting(self._settings, error) from None
        except asyncio.CancelledError:
            conversation.unfinished += reply.unfinished()
            raise


def _effort_arguments(settings: Settings) -> list[str]:
    fields = claude_options(settings).fields
    if "output_config" in fields:
        return [f"--effort={fields['output_config']['effort']}"]
    if budget := fields.get("thinking", {}).get("budget_tokens"):
        return [f"--max-thinking-tokens={budget}"]
    return ["--thinking=disabled"] if settings.effort or "temperature" in fields else []


def _variables(settings: Settings, output_limit: int) -> dict[str, str]:
    variables = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(output_limit)}
    if (temperature := claude_options(settings).fields.get("temperature")) is not None:
        variables["CLAUDE_CODE_EXTRA_BODY"] = json.dumps({"temperature": temperature})  # the CLI has no flag for it
    return variables


class _Reply:
    """This class builds a reply from the API's events, which the CLI passes on among its own."""

    def __init__(self, api: Settings, conversation: Conversation, on_delta: OnDelta) -> None:
        self._api, self._tools = api, [tool.name for tool in conversation.tools]
        self._decoder = MessageDecoder(api, on_delta)
        self._stopped = False  # the reason for the reply's end is known
        self._answered = False  # the CLI has denied a call, which it does only once the call is complete
        self._ended = False  # the stream reached its end after that

    def feed(self, event: Event) -> bool:
        """Take an event, and say whether the model made progress."""
        if self._stopped:
            return False  # the reply is whole; only its cost is still to come
        _check(self._api, event, self._tools)
        if event.get("subtype") == "model_refusal_no_fallback":
            self._stop("refusal", event.get("api_refusal_explanation"))
        self._answered |= event["type"] == "user"
        if event["type"] != "stream_event":
            return False
        if event["event"]["type"] == "message_delta":
            self._ended, self._stopped = self._answered, bool(event["event"]["delta"].get("stop_reason"))
        return self._decoder.feed(event["event"])

    def completion(self, result: Event, output_limit: int) -> Completion:
        usage = _usage(result)
        if self._ended and not self._stopped and result.get("subtype") == "error_max_budget_usd":
            # After a malformed call, the CLI leaves before it has passed on the reason.
            most = min([output_limit, *(used["maxOutputTokens"] for used in result["modelUsage"].values())])
            self._stop("max_tokens" if usage.output_tokens >= most else "end_turn")
        if not (completion := self._decoder.completion()):
            raise _failure(self._api, result)
        completion.usage = usage if usage.input_tokens else completion.usage
        completion.cost_usd = _cost(result)
        return completion

    def unfinished(self) -> list[Unfinished]:
        return self._decoder.unfinished()

    def _stop(self, reason: str, explanation: str | None = None) -> None:
        delta = {"stop_reason": reason, "stop_details": {"explanation": explanation}}
        self._decoder.feed({"type": "message_delta", "delta": delta})
        self._stopped = True


async def search_web(query: str, env: Env, config: Config) -> tuple[str, str, Usage, float | None]:
    """Return the findings with their sources, the model, its usage and the cost. Raises ModelError."""
    api = _anthropic(env, config, PROVIDERS["claude-code"].default_model)
    arguments = ["--tools=WebSearch", "--allowedTools=WebSearch", "--system-prompt-file=system"]
    content = [{"type": "text", "text": query}]
    found: list[str] = []
    refusal = "the model made no search"
    async with run(api, arguments, {"system": _SEARCH_PROMPT}, content, _SEARCH_SECONDS) as cli:
        while (event := await cli.receive())["type"] != "result":
            _check(api, event, ["WebSearch"])
            if isinstance(result := event.get("tool_use_result"), dict):
                found += map(_finding, result.get("results", ()))
            elif result:
                refusal = failures.quote(api, str(result))
    if not found:
        raise ModelError("transient", f"The web search failed: {refusal}. Try again, or set TAVILY_API_KEY.")
    return "\n\n".join(found), api.model or "", _usage(event), _cost(event)


def _finding(result: str | dict[str, Any]) -> str:
    if isinstance(result, str):
        return result.strip()
    sources = [f"- {' '.join(hit['title'].split())}: {hit['url']}" for hit in result["content"]]
    return "\n".join(["Sources:", *sources]) if sources else "No pages were found."


def _anthropic(env: Env, config: Config, model: str | None, base_url: str | None = None) -> Settings:
    """Return the settings of the `anthropic` provider, since the CLI calls that API with that key."""
    api = Settings({"provider": "anthropic", "model": model, "base_url": base_url}, env, config)
    if problem := api.model_problem():
        raise MissingRequirement("account", f"{problem} The claude-code extra does not use a claude.ai login.")
    return api


def _request(conversation: Conversation, model: str) -> tuple[list[str], dict[str, bytes], list[dict[str, Any]]]:
    """Return the CLI's arguments, its files with the history, and the content that follows the last reply."""
    turns: list[dict[str, Any]] = []
    blocks = conversation.encoded(lambda message: wire.encode(api_message(message)))
    for message in json.loads(b"".join([b"[", *blocks, b"]"])):
        # The CLI would join such messages with a line break, which would invalidate the reasoning signatures.
        if turns and turns[-1]["role"] == message["role"]:
            turns[-1]["content"] += message["content"]
        else:
            turns.append(message)
    if turns[-1]["role"] == "assistant":
        turns.append({"role": "user", "content": [{"type": "text", "text": "Continue."}]})
    # Any reply exhausts this budget. That stops the CLI from sending a second request after a cut-off reply.
    arguments = ["--tools=", "--system-prompt-file=system", "--max-budget-usd=1e-9", "--thinking-display=summarized"]
    files = {"system": wire.join([conversation.system]).encode()}
    if len(turns) > 1:
        ids = [str(uuid.uuid4()) for _ in turns]
        common = {"sessionId": str(uuid.uuid4()), "timestamp": datetime.now(UTC).isoformat(), "isSidechain": False}
        lines = []
        for line_id, parent, turn in zip(ids, [None, *ids], turns, strict=False):
            if turn["role"] == "assistant":
                turn |= {"id": line_id, "model": model, "usage": {"input_tokens": 0, "output_tokens": 0}}
            lines.append({"parentUuid": parent, "type": turn["role"], "message": turn, "uuid": line_id, **common})
        # The last results are in the file too, or the CLI would make up its own for calls that seem interrupted.
        files["log.jsonl"] = b"".join(wire.encode(line) + b"\n" for line in lines)
        arguments += ["--resume=./log.jsonl", f"--resume-session-at={ids[-2]}"]
    return arguments, files, turns[-1]["content"]


def _check(api: Settings, event: Event, tools: Collection[str]) -> None:
    """Raise ModelError if the event reports a failure, or lists different tools from the ones we offered."""
    if event["type"] == "assistant" and event.get("error"):
        raise _failure(api, event)
    if event.get("subtype") == "init" and (odd := set(event["tools"]) ^ set(tools)):
        names = ", ".join(sorted(odd))
        raise ModelError("fatal", f"The Claude Code CLI added or dropped tools: {names}. Use --provider anthropic.")


def _failure(api: Settings, event: Event) -> ModelError:
    blocks = event.get("message", {}).get("content", ())
    errors = ["the stream broke off"] if event.get("subtype") == "error_max_budget_usd" else event.get("errors", ())
    said = " ".join([*(block.get("text", "") for block in blocks), *errors])
    said = (event.get("api_error_params") or {}).get("server_message") or said
    if status := event.get("api_error_status") or _STATUSES.get(event.get("error", "")):
        error = failures.server_error(api, said, status)
        error.message_index = None  # the CLI numbers the messages its own way
        return error
    return ModelError(
        "transient",
        f"No whole reply came from {failures.address(api)} ({failures.quote(api, said) or 'no reason given'}). "
        "Check the network and --base-url.",
    )


def _usage(result: Event) -> Usage:
    usage = Usage()
    for used in result.get("modelUsage", {}).values():
        read, written = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
        usage += Usage(used["inputTokens"] + read + written, used["outputTokens"], read, written)
    return usage


def _cost(result: Event) -> float | None:
    """Return the cost that the CLI states, unless it had no price for the model and guessed."""
    used = result.get("modelUsage", {}).values()
    return result["total_cost_usd"] if used and all(model.get("costBasis") == "list" for model in used) else None
