"""Sending a message to an address of `--notify-url`: to ntfy directly, and to other services through Apprise."""
