"""The daemon as a member who is limited to some agents finds it: the others do not exist.

Such a member's requests get this in place of the `Host`. Every list, look-up and error message starts from the
registry's `dirs` and `running`, so no handler has anything to filter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from functools import lru_cache
from typing import Any, cast

from deep_worker.agent.agent import Agent
from deep_worker.agent.registry import Registry
from deep_worker.config.file import Env
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Flags
from deep_worker.daemon.attention import Attention, Group
from deep_worker.daemon.host import Host
from deep_worker.store.attention import Matter


@lru_cache(maxsize=256)
def limited_to(host: Host, names: frozenset[str] | None) -> Host:
    return host if names is None else _Host(host, names)


class _Host(Host):
    def __init__(self, whole: Host, names: frozenset[str]) -> None:
        self._whole, self.agents = whole, _Registry(whole.agents, names)
        self.attention = _Attention(whole.attention, self.agents)
        # The scheduler acts only on a folder that it is handed, and those come from the registry.
        self.home, self.scheduler, self._waking = whole.home, whole.scheduler, whole._waking

    def __getattr__(self, name: str) -> Any:
        if name == "closing":
            return self._whole.closing
        raise AttributeError(f"{name} is not open to a member who is limited to some agents")


class _Registry(Registry):
    """It shares only what is named here, so state that the registry gains later is withheld until it is added."""

    def __init__(self, whole: Registry, names: frozenset[str]) -> None:
        self._whole, self._names = whole, names
        self.running = cast(dict[str, Agent], _Running(whole.running, names))
        self.feeds = whole.feeds.limited_to(names)
        self.home, self.config, self.environments = whole.home, whole.config, whole.environments
        self.schedule_trouble, self.unwoken, self._locks = whole.schedule_trouble, whole.unwoken, whole._locks

    def dirs(self, name: str | None = None) -> list[AgentDir]:
        return [dir for dir in super().dirs(name) if dir.name in self._names]

    def make(self, dir: AgentDir, flags: Flags, saved: Env) -> Agent:
        """An agent works in the same way whoever starts it, so its mail still reaches the others."""
        return self._whole.make(dir, flags, saved)


class _Running(MutableMapping[str, Agent]):
    def __init__(self, whole: dict[str, Agent], names: frozenset[str]) -> None:
        self._whole, self._names = whole, names

    def __getitem__(self, name: str) -> Agent:
        return self._whole[self._checked(name)]

    def __setitem__(self, name: str, agent: Agent) -> None:
        self._whole[self._checked(name)] = agent

    def __delitem__(self, name: str) -> None:
        del self._whole[self._checked(name)]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in list(self._whole) if name in self._names])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _checked(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        return name


class _Attention(Attention):
    def __init__(self, whole: Attention, agents: Registry) -> None:
        self._whole, self._agents = whole, agents

    def groups(self, name: str | None = None) -> list[Group]:
        return [group for dir in self._agents.dirs(name) for group in self._whole.groups(dir.name)]

    def dismiss(self, name: str | None, is_meant: Callable[[Group, Matter], bool]) -> int:
        return sum(self._whole.dismiss(dir.name, is_meant) for dir in self._agents.dirs(name))
