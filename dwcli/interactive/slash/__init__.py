"""Slash commands are the lines typed in the chat that go to dwcli and not to the model."""
