"""`caps` lists the capabilities of the outside services, and the keys that they need."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_json, print_table
from deep_worker.config.file import variable
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home
from deep_worker.config.services import SERVICES, ready


def caps_command(parser: Parser, argv: list[str]) -> int:
    args = parser.parse(argv)
    usable = ready(config_in_force(Home()), os.environ)
    rows = [
        {
            "name": capability,
            "service": name,
            "ready": name in usable,
            "key": f"apiKeys.{name}" if service.needs_key else None,
            "variable": variable(name, "API_KEY") if service.needs_key else None,
        }
        for name, service in SERVICES.items()
        for capability in service.capabilities
    ]
    if args.format == "json":
        return print_json(rows)
    print_table(
        ["CAPABILITY", "STATE", "KEY", "OR VARIABLE"],
        [
            [row["name"], "ready" if row["ready"] else "needs key", row["key"] or "none", row["variable"] or ""]
            for row in rows
        ],
    )
    missing = [row["key"] for row in rows if not row["ready"]]
    remedy = f" Add a key with: dwcli config set {missing[0]} KEY" if missing else ""
    note(f"{len(rows) - len(missing)} of {len(rows)} are ready.{remedy}")
    return 0
