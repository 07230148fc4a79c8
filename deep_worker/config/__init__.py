"""Settings, `config.json`, paths and the provider rows. This package imports only the standard library."""

import os

# These two are not in `paths`, since `client.head_start` needs them before anything else is imported.
SOCKET = ".run/daemon.sock"


def state_folder() -> str:
    return os.environ.get("DEEP_WORKER_HOME") or "~/.deep_worker"
