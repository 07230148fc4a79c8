"""The table of executors. A new place to run commands is one file and one row here."""

from deep_worker.config.settings import Settings
from deep_worker.execution.base import Executor
from deep_worker.execution.bubblewrap import Bubblewrap
from deep_worker.execution.container.executor import Container
from deep_worker.execution.plain import Plain


def _executors(settings: Settings) -> list[tuple[bool, Executor]]:
    """List every executor, and whether the settings select it. The first that is selected is used."""
    return [(bool(settings.container), Container(settings)), (settings.sandbox, Bubblewrap(settings)), (True, Plain())]


def executor_for(settings: Settings) -> Executor:
    return next(executor for selected, executor in _executors(settings) if selected)


async def end_tagged(tag: str) -> int:
    """End what any executor started under `tag`, whatever the settings were then. Returns the count."""
    return sum([await end(tag) for end in {executor.end for _, executor in _executors(Settings())}])
