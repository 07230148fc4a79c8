"""This module loads the tools of the services for which an agent has keys."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module

from deep_worker.config.file import Config, Env
from deep_worker.config.services import ready
from deep_worker.tools.base import Tool


def capability_tools(config: Config, env: Env) -> list[Tool]:
    keyed = [(name, config.api_key(name, env), config.base_url(name, env)) for name in ready(config, env)]
    return [tool for service in keyed for tool in _tools(*service)]


@lru_cache(maxsize=256)
def _tools(service: str, key: str | None, base_url: str | None) -> list[Tool]:
    """Each service's module has `tools(key, base_url)`, and knows its own default address."""
    tools: list[Tool] = import_module(f"deep_worker.tools.services.{service}").tools(key, base_url)
    return tools
