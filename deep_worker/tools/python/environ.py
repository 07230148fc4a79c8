"""Python tools run inside the daemon, and yet `os.environ` must show each the environment of its own agent."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[dict[str, str] | None] = ContextVar("environment", default=None)


class _Scoped(MutableMapping[str, str]):
    def __init__(self, process: MutableMapping[str, str]) -> None:
        self._process = process

    @property
    def _variables(self) -> MutableMapping[str, str]:
        scoped = _current.get()
        return self._process if scoped is None else scoped

    def __getitem__(self, name: str) -> str:
        return self._variables[name]

    def __setitem__(self, name: str, value: str) -> None:
        self._variables[name] = value

    def __delitem__(self, name: str) -> None:
        del self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def copy(self) -> dict[str, str]:
        return dict(self)

    def __or__(self, other: Mapping[str, str]) -> dict[str, str]:
        return {**self, **other}


def install() -> None:
    """Make `os.environ` follow `scoped_environ`. Only the daemon calls this; a program keeps its own environment."""
    os.environ = _Scoped(os.environ)  # type: ignore[assignment]  # noqa: B003


@contextmanager
def scoped_environ(env: Mapping[str, str]) -> Iterator[None]:
    token = _current.set(dict(env))
    try:
        yield
    finally:
        _current.reset(token)
