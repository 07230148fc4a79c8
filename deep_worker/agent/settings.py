"""The settings and the environment in force, for an agent and for each of its threads."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from deep_worker.config.file import ConfigFile, Env, variable
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir
from deep_worker.config.settings import (
    Flags,
    Settings,
    overlay,
    resolve_script_path,
    restore_environment,
    saved_environment,
    switch_provider,
)
from deep_worker.errors import Refused
from deep_worker.store.log import ThreadSettings
from deep_worker.store.metadata import Metadata


@dataclass(slots=True)
class Caller:
    """The command behind a request: its folder, its environment and its launch flags."""

    cwd: str
    env: Env
    flags: Flags

    @property
    def folder(self) -> str:
        return self.flags.get("dir") or os.path.realpath(self.cwd)


class AgentSettings:
    """A named agent has one folder and one environment. A thread may override its flags."""

    def __init__(self, dir: AgentDir, flags: Flags, env: Env, config: ConfigFile) -> None:
        self.dir, self.flags, self.env, self.config = dir, flags, env, config
        self.borrows_keys = False  # true once its own environment was lost with an earlier daemon

    def current(self, thread_id: str = "", overrides: ThreadSettings | None = None) -> Settings:
        """Return the settings of a thread, or with no arguments those of the agent itself."""
        overrides = overrides or ThreadSettings()
        env = self.environment(thread_id, overrides)
        return Settings(overlay(self.flags, overrides.flags), env, self.config.current())

    def environment(self, thread_id: str, overrides: ThreadSettings) -> Env:
        return self.env

    def folder(self, caller: Caller | None = None) -> str:
        """Return the folder whose main thread is meant. It is empty for an agent with one main thread."""
        return ""

    def metadata(self, running: bool) -> Metadata:
        return Metadata(self.flags, saved_environment(self.env), running)

    def with_flags_of(self, caller: Caller, overrides: ThreadSettings) -> ThreadSettings:
        """Return a thread's overrides once the caller's flags are added to them."""
        given = dict(caller.flags)
        if given.pop("memory_only", self.dir.memory_only) != self.dir.memory_only:
            raise Refused(
                "Storage is chosen per agent. Start one with `deep-worker NAME --memory-only`, then pass --agent."
            )
        if not given:
            return overrides
        given = switch_provider(self.current("", overrides).provider, given)
        # A None stays, since it also drops the agent's value for this thread.
        dropped = {name: None for name, value in (overrides.flags | given).items() if value is None}
        overrides = replace(overrides, flags=overlay(overrides.flags, given) | dropped)
        if given.get("model"):
            overrides.flags = resolve_script_path(overrides.flags, caller.cwd, self.current("", overrides).provider)
        return overrides

    def adopt(self, caller: Caller, thread_id: str, overrides: ThreadSettings, lend_key: bool) -> None:
        """Take what the thread lacks from the caller's environment."""
        settings = self.current(thread_id, overrides)
        name = variable(settings.key_service, "API_KEY")
        if lend_key and not settings.api_key and name in caller.env:
            self._set_environment(thread_id, {**settings.env, name: caller.env[name]})

    def _set_environment(self, thread_id: str, env: Env) -> None:
        self.env = env


class DefaultAgentSettings(AgentSettings):
    """The agent `default` serves every folder. Each thread has the folder and environment of its first command."""

    def __init__(self, dir: AgentDir, flags: Flags, env: Env, config: ConfigFile) -> None:
        super().__init__(dir, flags, env, config)
        self.borrows_keys = True
        self._environments: dict[str, Env] = {}

    def environment(self, thread_id: str, overrides: ThreadSettings) -> Env:
        if env := self._environments.get(thread_id):
            return env
        return restore_environment(self.env, overrides.environment) if overrides.environment else self.env

    def folder(self, caller: Caller | None = None) -> str:
        return caller.folder if caller else str(self.flags.get("dir", ""))

    def with_flags_of(self, caller: Caller, overrides: ThreadSettings) -> ThreadSettings:
        if "dir" not in overrides.flags:
            flags = overrides.flags | {"dir": caller.folder}
            overrides = replace(overrides, flags=flags, environment=saved_environment(caller.env))
        return super().with_flags_of(caller, overrides)

    def adopt(self, caller: Caller, thread_id: str, overrides: ThreadSettings, lend_key: bool) -> None:
        if thread_id not in self._environments:
            self._set_environment(thread_id, restore_environment(caller.env, overrides.environment))
        super().adopt(caller, thread_id, overrides, lend_key)

    def _set_environment(self, thread_id: str, env: Env) -> None:
        # Most threads come from the same few shells, so equal environments share one object.
        self._environments[thread_id] = next((e for e in reversed(self._environments.values()) if e == env), env)


def agent_settings(dir: AgentDir, flags: Flags, env: Env, config: ConfigFile) -> AgentSettings:
    return (DefaultAgentSettings if dir.name == DEFAULT_AGENT else AgentSettings)(dir, flags, env, config)
