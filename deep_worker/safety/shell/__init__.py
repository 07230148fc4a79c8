"""Parsing a shell command, and judging its parts."""
