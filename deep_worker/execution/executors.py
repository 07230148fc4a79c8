"""The table of executors. A new place to run commands is one file and one row here."""

from importlib import import_module

from deep_worker.config.settings import Settings
from deep_worker.execution.base import Executor
from deep_worker.execution.plain import Plain

# Each row has the setting that selects the executor, its module and its class. The first that is selected is used.
_CONFINING = [("container", "container.executor", "Container"), ("sandbox", "bubblewrap", "Bubblewrap")]


def _make(module: str, name: str, settings: Settings) -> Executor:
    executor: Executor = getattr(import_module(f"deep_worker.execution.{module}"), name)(settings)
    return executor


def executor_for(settings: Settings) -> Executor:
    selected = (_make(module, name, settings) for setting, module, name in _CONFINING if getattr(settings, setting))
    return next(selected, Plain())


async def end_tagged(tag: str) -> int:
    """End what any executor started under `tag`, whatever the settings were then. Returns the count."""
    executors = [*(_make(module, name, Settings()) for _, module, name in _CONFINING), Plain()]
    return sum([await end(tag) for end in {executor.end for executor in executors}])
