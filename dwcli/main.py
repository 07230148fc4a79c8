"""The `dwcli` command. It imports the rest only once the work that can overlap with that has begun."""

import os
import sys

from deep_worker.client import head_start


def main() -> int:
    argv = sys.argv[1:]
    is_remote = os.environ.get("DEEP_WORKER_HOST") or any(word.startswith(("--host", "--via")) for word in argv)
    if argv[:1] == ["run"] and not is_remote:
        head_start.begin()

    from deep_worker.cli.output import guarded
    from dwcli.subcommands import here_or_there

    return guarded("dwcli", lambda: here_or_there(argv))
