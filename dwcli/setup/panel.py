"""The panel that an attach opens with."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path

from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from deep_worker.cli.agents import model_name
from deep_worker.cli.output import one_line
from deep_worker.client.transport import Json
from deep_worker.config import services
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home


def print_panel(home: Home, opened: Json) -> None:
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    facts = {
        "System": f"{system} {platform.machine()} · {Path(os.environ.get('SHELL') or 'sh').name}",
        "Workspace": _short(opened["dir"]),
        "Agent": f"{opened['agent']} · thread {opened['thread_id']}",
        "Model": model_name(opened),
        "Ready": ", ".join(services.ready(config_in_force(home), os.environ)) or "no capabilities",
        "Config": _short(home.config),
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in facts.items():
        grid.add_row(label, Text(one_line(value, 400)))
    console = Console(color_system=None if os.environ.get("NO_COLOR") else "auto")
    console.print(Panel(grid, title="deep-worker", title_align="left", border_style="cyan", expand=False))


def _short(path: str | Path) -> str:
    user = Path.home().resolve()
    return str("~" / Path(path).relative_to(user) if Path(path).is_relative_to(user) else path)
