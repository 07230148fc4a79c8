"""The deep-worker command, and what dwcli shares with it."""

import gc

gc.set_threshold(20_000)  # both commands import this package first, and their imports make no garbage
