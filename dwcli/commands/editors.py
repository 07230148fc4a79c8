"""`acp` serves an editor."""

from __future__ import annotations

import os
import stat

from deep_worker.cli.flags import Parser, add_launch_flags, launch_flags
from deep_worker.cli.local import add_yes
from deep_worker.config.paths import DEFAULT_AGENT, check_agent_name
from deep_worker.errors import Refused


def acp_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--agent", metavar="A", type=check_agent_name, help=f"default: {DEFAULT_AGENT}")
    add_yes(parser)
    add_launch_flags(parser)
    args = parser.read(argv)
    flags = launch_flags(args)
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in (os.fstat(0).st_mode, os.fstat(1).st_mode)):
        raise Refused(
            "An editor starts this command, and speaks to it through pipes. "
            "Add `dwcli acp` to your editor's agents, as docs/editors.md shows."
        )
    import asyncio

    from dwcli.acp.server import serve

    asyncio.run(serve(args.agent, flags, args.yes))
    return 0
