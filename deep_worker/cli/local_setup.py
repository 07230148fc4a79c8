"""The question and the progress bars of a local model's set-up."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from deep_worker.cli.output import note, plain
from deep_worker.errors import Refused
from deep_worker.local.hub import Hub
from deep_worker.local.setup import Setup


def set_up(model: str, yes: bool) -> None:
    with closing(Hub(os.environ)) as hub:
        setup = Setup(model, os.environ, hub)
        note(setup.describe())
        setup.check_space()
        if not yes:
            _ask()
        try:
            setup.run(_bar if os.isatty(2) else _lines)
        except KeyboardInterrupt:
            note("The set-up is interrupted. Run the command again, and it goes on from there.")
            raise
    note("The local model is ready.")


def _ask() -> None:
    if not (os.isatty(0) and os.isatty(2)):
        raise Refused("There is no terminal to ask on, so nothing was set up. Add --yes to agree.")
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused("Nothing was set up.")


@contextmanager
def _bar(title: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        task = progress.add_task(plain(title), total=None)
        yield lambda share: progress.update(task, total=1, completed=share)
        progress.update(task, total=1, completed=1)


@contextmanager
def _lines(title: str) -> Iterator[Callable[[float], None]]:
    """A log gets a line for each quarter of a step."""
    shown = 0

    def report(share: float) -> None:
        nonlocal shown
        if shown < int(share * 4) < 4:
            shown = int(share * 4)
            note(f"  {share:.0%}")

    note(f"{title}.")
    yield report
