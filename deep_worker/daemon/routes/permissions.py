"""The route behind `/permissions`: the rules in force for a thread, and adding or removing one."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Literal

from starlette.requests import Request

from deep_worker.agent.agent import Agent
from deep_worker.client import answers
from deep_worker.config import options
from deep_worker.config.rule_syntax import for_workspace
from deep_worker.config.settings import Flags, Settings, overlay
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.attach import overrides_for, target
from deep_worker.daemon.routes.bodies import Open
from deep_worker.errors import Refused
from deep_worker.safety.claude_settings import ClaudeSettings, add_allow_rules
from deep_worker.safety.trust import Trust
from deep_worker.store.log import ThreadSettings

_VERDICTS = ("deny", "ask", "allow")

routes = Routes()


class Change(Open):
    change: Literal["", "allow", "ask", "deny", "remove"] = ""
    rule: str = ""


@routes.post("/internal/agents/{name}/permissions", Audience.SOCKET)
async def permissions(host: Host, request: Request, body: Change) -> answers.Permissions:
    agent, thread_id, caller = await target(host, request, body)
    overrides = await overrides_for(agent, thread_id, caller)
    folder = agent.settings.current(overrides).dir
    if body.change == "remove":
        spellings = {body.rule, for_workspace(body.rule, folder)}
        own, saved = _without(overrides.flags, spellings), _without(agent.settings.flags, spellings)
        if (own, saved) == (overrides.flags, agent.settings.flags):
            raise Refused(f"Neither the agent nor this thread has the rule {body.rule}. If a file has it, edit that.")
        await host.change_flags(agent.dir, {}, lambda flags, _: _without(flags, spellings))
        async with agent.threads.open(thread_id) as runner:
            stored = runner.thread.settings
            await runner.thread.change_settings(replace(stored, flags=_without(stored.flags, spellings)))
        overrides = replace(overrides, flags=own)
    elif body.change:
        try:
            rule = options.rule(body.rule)
        except ValueError as error:
            raise Refused(f"{error}.") from None
        added: Flags = {body.change: [for_workspace(rule, folder) if body.change == "allow" else rule]}
        tried = agent.settings.current(replace(overrides, flags=overlay(overrides.flags, added)))
        await asyncio.to_thread(agent.toolbox.check, tried)
        await host.change_flags(agent.dir, added, overlay)
    return await asyncio.to_thread(_in_force, agent, thread_id, overrides)


def _without(flags: Flags, rules: set[str]) -> Flags:
    holding = (name for name in _VERDICTS if rules.intersection(flags.get(name) or ()))
    left = {name: [rule for rule in flags[name] if rule not in rules] for name in holding}
    return {name: value for name, value in (flags | left).items() if value or name not in left}


def _in_force(agent: Agent, thread_id: str, overrides: ThreadSettings) -> answers.Permissions:
    settings = agent.settings.current(overrides)
    ClaudeSettings(settings, Path(settings.workspace(thread_id))).add_to(settings)
    add_allow_rules(settings, Trust(agent.settings.config.home, settings.dir))
    in_file = Settings(config=settings.config)

    def source(verdict: str, rule: str) -> str:
        saved = agent.settings.flags.get(verdict) or ()
        places = {
            "config.json": rule in getattr(in_file, verdict),
            "the agent": rule in saved,
            "the agent, in this workspace": for_workspace(rule, settings.dir) in saved,
            "this thread": rule in (overrides.flags.get(verdict) or ()),
        }
        return "; ".join(place for place, has_it in places.items() if has_it) or "Claude Code's settings"

    modes = ("plan", "skip_permissions", "unattended", "sandbox")
    return {
        "modes": [name for name in modes if getattr(settings, name)]
        + ["no_confirm_shell"] * (not settings.confirm_shell),
        "rules": [
            (verdict, rule, source(verdict, rule))
            for verdict in _VERDICTS
            for rule in dict.fromkeys(getattr(settings, verdict))
        ],
    }
