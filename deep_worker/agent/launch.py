"""The rules of a start: which settings an agent gets, given its saved ones and the flags."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deep_worker.agent.environments import capture, with_unknown_keys
from deep_worker.agent.settings import AgentSettings, Caller
from deep_worker.config.binding import without_login
from deep_worker.config.file import Config, Env, variable
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir
from deep_worker.config.settings import OPTIONS, Flags, Settings, describe, merge, resolve_script_path, switch_provider
from deep_worker.errors import Conflict, Refused
from deep_worker.store.metadata import Metadata


@dataclass(slots=True)
class Launch:
    flags: Flags
    env: Env
    dropped: list[str]
    earlier: Env  # the saved environment, if the start keeps the saved settings

    @property
    def memory_only(self) -> bool:
        return bool(self.flags.get("memory_only"))


def plan(dir: AgentDir, caller: Caller, saved: Metadata | None, restart: bool, config: Config) -> Launch:
    """Check a start in full, before anything is stopped or erased."""
    name, stored = dir.name, dir.metadata.exists() or dir.database.exists()
    inherits = saved is not None and (restart or not caller.flags)
    flags = merge({}, caller.flags)
    if saved and inherits:
        flags = merge(
            saved.flags, switch_provider(Settings(saved.flags, saved.environment, config).provider, caller.flags)
        )
    if "dir" not in flags:
        flags["dir"] = caller.folder
    earlier = with_unknown_keys(saved.environment) if saved and inherits else {}
    env = capture(caller.env, flags, config, earlier, inherited_url=not caller.flags.get("base_url"))
    if not inherits and env.get("DEEP_WORKER_ENV", "").strip().lower() == "test":
        flags.setdefault("memory_only", True)
    if flags.get("memory_only") and stored:
        raise Refused(
            f"Agent {name} has stored history, so it cannot be memory-only. Choose another name, or pass --use-sqlite."
        )
    if caller.flags.get("model"):
        flags = resolve_script_path(flags, caller.cwd, Settings(flags, env, config).provider)
    settings = Settings(flags, env, config)
    if name != DEFAULT_AGENT:
        _check(settings)
    old = saved.flags if saved and not inherits else {}
    dropped = describe(
        {
            option: value
            for option, value in old.items()
            if flags.get(option) != value and caller.flags.get(option) is None
        }
    )
    if saved and (lost := [rule for rule in saved.flags.get("deny", []) if rule not in flags.get("deny", [])]):
        dropped += [words for words in describe({"deny": lost}) if words not in dropped]  # also by a new list
    return Launch(flags, env, dropped, earlier)


def cautions(agent: AgentSettings, caller: Caller) -> list[str]:
    """Say what would surprise whoever has just started the agent."""
    settings, name = agent.current(), agent.dir.name
    found = [f"{problem} Until then, turns pause."] if (problem := settings.model_problem(name)) else []
    if unused_key(settings, caller):
        key, address = variable(settings.key_service, "API_KEY"), without_login(settings.key_address)
        found.append(
            f"This shell's {key} did not come with the saved address, so it is not used. If it is meant for that "
            f"address, run: deep-worker {name} --restart --base-url {address}"
        )
    return found


def _check(settings: Settings) -> None:
    if problem := settings.workspace_problem():
        raise Refused(problem)
    if settings.template and not settings.workspace_per_thread:
        raise Refused(
            "--template fills each thread's own folder, so it needs --workspace-per-thread. Add that, or --no-template."
        )


def refuse_twin(name: str, others: Iterable[str]) -> None:
    """Refuse a name that would be another agent's folder on a file system that ignores letter case."""
    if twin := next((other for other in others if other != name and other.lower() == name.lower()), None):
        raise Refused(f"{name!r} differs from the agent {twin!r} only in letter case. Use that name, or another.")


def refuse_different(agent: AgentSettings, caller: Caller) -> None:
    """Refuse to start an agent that already runs, if the caller's flags differ from its own."""
    name, saved, running = agent.dir.name, agent.flags, agent.current()
    given = resolve_script_path(caller.flags, caller.cwd, running.provider)
    lacking = {option: value for option, value in given.items() if not _in_force(running, option, value)}
    # The folder is saved unasked, and the two lists grow while the agent runs, by "always" and `dwcli turn-ending`.
    unnamed = saved.keys() - given.keys() - {"dir", "allow", "turn_ending_tool"} if given else set()
    plain = Settings(given, running.env, running.config)
    extra = {option: saved[option] for option in sorted(unnamed) if not _in_force(plain, option, saved[option])}
    if running.env.get("DEEP_WORKER_ENV"):
        extra.pop("memory_only", None)
    ways = [f"{word} {' '.join(describe(flags))}" for word, flags in (("without", lacking), ("with", extra)) if flags]
    if ways:
        raise Conflict(f"Agent {name} is already running, {' and '.join(ways)}. To change its settings, add --restart.")


def _in_force(settings: Settings, option: str, value: Any) -> bool:
    now, wanted = getattr(settings, option), OPTIONS[option].default if value is None else value
    if option in ("allow", "ask", "deny"):  # in any order, and beside the rules of config.json
        return set(now) == set(getattr(Settings({option: wanted}, {}, settings.config), option))
    return bool(now == wanted)


def unused_key(running: Settings, caller: Caller) -> list[str]:
    """Return a note if the caller brings another key, which a start of a running agent does not apply."""
    name = variable(running.key_service, "API_KEY")
    differs = caller.env.get(name, "").strip() not in ("", running.api_key)
    return [f"It does not use this shell's {name}. To have it do so, add --restart."] if differs else []
