"""These functions suggest what the user could type."""

from __future__ import annotations

from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest choice, or "" if none is close."""
    from difflib import get_close_matches

    spelt = {choice.lower().lstrip("-/"): choice for choice in choices}
    close = get_close_matches(word.lower().lstrip("-/")[:100], spelt, 1, 0.7)
    return f"Did you mean {spelt[close[0]]}?" if close else ""


# This layer cannot import dwcli's table of subcommands, so a test checks that this copy matches it.
SUBCOMMANDS = (
    "attach run wait resume interrupt approvals approve deny answer turn-ending list history search replay fork export "
    "summarize summarise rm prune agents schedule web models caps setup usage config demo completion help version "
    "trust audit acp backup storage diff undo redo merge worktrees mcp notify member"
)


def how_to_attach(agent: str) -> str:
    return f"dwcli attach {agent}" if agent in SUBCOMMANDS.split() else f"dwcli {agent}"
