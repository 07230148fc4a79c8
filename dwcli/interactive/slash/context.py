"""`/context` shows what fills the window, and which instruction files were loaded or skipped."""

from __future__ import annotations

from deep_worker.cli.output import one_line
from dwcli.interactive.slash.base import SlashContext, agent_of, table


def context(chat: SlashContext, text: str) -> None:
    found, window = agent_of(chat).context(chat.caller, chat.thread.id), chat.opened["window"]
    if parts := found["parts"]:
        whole = ("In all", sum(tokens for _, tokens in parts))
        rows = [[name, f"{n:,}", f"{n / window:.0%} of {window:,}" if window else ""] for name, n in (*parts, whole)]
        chat.show(table(["PART", "TOKENS (ABOUT)", "WINDOW" if window else ""], rows, "WINDOW" if window else ""))
    else:
        chat.say("Nothing has been sent yet.")
    for path, state, tokens, why in found["files"]:
        size = f", about {tokens:,} token{'s' * (tokens != 1)}" * bool(tokens)
        line = f"{state} {path} ({why}{size})".replace(f"{chat.opened['dir']}/", "")
        chat.say(one_line(line, 1000), "" if state == "loaded" else "dim")
    if not found["files"]:
        chat.say("No instructions are loaded. /init writes an AGENTS.md.")
    for warning in found["warnings"]:
        chat.say(f"Warning: {one_line(warning, 1000)}", "yellow")
