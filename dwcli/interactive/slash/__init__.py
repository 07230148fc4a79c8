"""Slash commands are the lines typed in the chat that go to dwcli and not to the model."""

from dwcli.interactive.slash.completion import complete
from dwcli.interactive.slash.lines import is_command, is_secret, run
from dwcli.interactive.slash.table import COMMANDS, SlashCommand

__all__ = ["COMMANDS", "SlashCommand", "complete", "is_command", "is_secret", "run"]
