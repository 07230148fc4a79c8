"""`setup`: choose a provider, a key and a model."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note
from deep_worker.config.paths import Home
from deep_worker.errors import Refused


def setup_command(parser: Parser, argv: list[str]) -> int:
    parser.parse_args(argv)
    if not (os.isatty(0) and os.isatty(1)):
        raise Refused(
            "Setup needs a terminal. From a script, use `dwcli config set apiKeys.PROVIDER -`, "
            "which reads the key from stdin, and `dwcli config set model PROVIDER:MODEL`."
        )
    from dwcli.setup.guide import guide

    if not guide(Home()):
        return 1
    note("Next: run `dwcli` in the folder that you want to work in.")
    return 0
