"""The settings and the environment in force, for an agent and for each of its threads."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from deep_worker.agent.environments import Environments, capture, rebound, saved_part
from deep_worker.config.binding import EDITOR_SERVERS, PREFIX
from deep_worker.config.file import Env
from deep_worker.config.hosts import check_folder
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir
from deep_worker.config.settings import ENVIRONMENT_ID, Flags, Settings, overlay, resolve_script_path, switch_provider
from deep_worker.errors import Refused
from deep_worker.store.log import ThreadSettings
from deep_worker.store.metadata import Metadata


@dataclass(slots=True)
class Caller:
    """The command behind a request: its folder, its environment and its launch flags."""

    cwd: str
    env: Env
    flags: Flags
    gives_environment: bool = False  # `--this-shell`: the thread is to have this environment from now on

    @property
    def folder(self) -> str:
        if not self.flags.get("dir"):
            check_folder(self.env, self.cwd)
        return self.flags.get("dir") or os.path.realpath(self.cwd)


class AgentSettings:
    """A named agent has one folder and one environment. A thread may override its flags."""

    def __init__(self, dir: AgentDir, flags: Flags, saved: Env, config: ConfigFile, environments: Environments) -> None:
        self.dir, self.flags, self.saved, self.config, self.environments = dir, flags, saved, config, environments

    def current(self, overrides: ThreadSettings | None = None) -> Settings:
        """Return the settings of a thread, or with no argument those of the agent itself."""
        overrides = overrides or ThreadSettings()
        return Settings(overlay(self.flags, overrides.flags), self.environment(overrides), self.config.current())

    def environment(self, overrides: ThreadSettings) -> Env:
        """A thread has an environment of its own, or else the agent's with at most some bindings changed."""
        bindings = {name: value for name, value in overrides.environment.items() if name.startswith(PREFIX)}
        has_own = len(bindings) < len(overrides.environment)
        env = self.environments.resolve(overrides.environment if has_own else self.saved)
        return {**env, **bindings, **self.environments.held(EDITOR_SERVERS, bindings)} if bindings else env

    def folder(self, caller: Caller | None = None) -> str:
        """Return the folder whose main thread is meant. It is empty for an agent with one main thread."""
        return ""

    def metadata(self, running: bool) -> Metadata:
        return Metadata(self.flags, dict(self.saved), running)

    async def for_thread(self, caller: Caller | None, overrides: ThreadSettings, is_new: bool) -> ThreadSettings:
        """Return a thread's overrides once a caller has spoken to it. Mail and HTTP messages have no caller."""
        if not caller:
            return overrides
        overrides = await self._with_environment(caller, self._with_flags(caller, overrides))
        if (servers := caller.env.get(EDITOR_SERVERS)) is None:
            return overrides
        # An editor's servers replace those of the last one, and leave the rest of the environment as it is.
        rest = {name: value for name, value in overrides.environment.items() if name != PREFIX + EDITOR_SERVERS}
        held = await self.environments.hold(EDITOR_SERVERS, servers) if servers else {}
        return replace(overrides, environment=rest | held)

    async def _with_environment(self, caller: Caller, overrides: ThreadSettings) -> ThreadSettings:
        if caller.gives_environment:
            return replace(overrides, environment=await self.keep(caller, overrides))
        await self.environments.offer(caller.env, self.environment(overrides))
        if caller.flags.get("base_url") and (changed := rebound(self.current(overrides), caller.env)):
            return replace(overrides, environment=overrides.environment | changed)
        return overrides

    async def keep(self, caller: Caller, overrides: ThreadSettings) -> dict[str, str]:
        """Capture the caller's environment for a thread or a schedule, and return its saved part."""
        bindings = {
            name: value for name, value in {**self.saved, **overrides.environment}.items() if name.startswith(PREFIX)
        }
        flags, inherited_url = overlay(self.flags, overrides.flags), not caller.flags.get("base_url")
        env = capture(caller.env, flags, self.config.current(), bindings, inherited_url)
        await self.environments.keep(env)
        return saved_part(env)

    def _with_flags(self, caller: Caller, overrides: ThreadSettings) -> ThreadSettings:
        given = dict(caller.flags)
        if given.pop("memory_only", self.dir.memory_only) != self.dir.memory_only:
            raise Refused(
                "Storage is chosen per agent. Start one with `deep-worker NAME --memory-only`, then pass --agent."
            )
        if not given:
            return overrides
        given = switch_provider(self.current(overrides).provider, given)
        # A None stays, since it also drops the agent's value for this thread.
        dropped = {name: None for name, value in (overrides.flags | given).items() if value is None}
        overrides = replace(overrides, flags=overlay(overrides.flags, given) | dropped)
        if given.get("model"):
            overrides.flags = resolve_script_path(overrides.flags, caller.cwd, self.current(overrides).provider)
        return overrides


class DefaultAgentSettings(AgentSettings):
    """The agent `default` serves every folder. Each thread has the folder and environment of its first command."""

    def folder(self, caller: Caller | None = None) -> str:
        return caller.folder if caller else str(self.flags.get("dir", ""))

    async def for_thread(self, caller: Caller | None, overrides: ThreadSettings, is_new: bool) -> ThreadSettings:
        if "dir" not in overrides.flags:
            starter = caller if is_new else None
            overrides = replace(overrides, flags=overrides.flags | {"dir": self.folder(starter)})
        if caller and is_new:
            # The flags are read against this shell's provider, and its key is then bound to their address.
            overrides = replace(overrides, environment=saved_part(caller.env) | {ENVIRONMENT_ID: ""})
            caller = replace(caller, gives_environment=True)
        return await super().for_thread(caller, overrides, is_new)


def agent_settings(
    dir: AgentDir, flags: Flags, saved: Env, config: ConfigFile, environments: Environments
) -> AgentSettings:
    return (DefaultAgentSettings if dir.name == DEFAULT_AGENT else AgentSettings)(
        dir, flags, saved, config, environments
    )
