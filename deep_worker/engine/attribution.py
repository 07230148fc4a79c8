"""Telling the model which team member wrote a message or settled a call. The owner's words go as they are."""

from __future__ import annotations

import re

from deep_worker.log.entries import BY_RUNTIME, Answer, Ask, Input

_LOOKALIKE = re.compile(r"\[deep-worker\].{0,40}team\s+member", re.IGNORECASE | re.DOTALL)


def quoted(text: str) -> str:
    """Mark every line, so that no part of the text can pass for the words of someone else or of deep-worker."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def with_author(input: Input, text: str) -> str:
    if input.source != "user":
        return text
    if input.by:
        return f"[deep-worker] The team member {input.by}, one of your users, wrote every quoted line:\n{quoted(text)}"
    if _LOOKALIKE.search(input.text):  # such as a stranger's text that a webhook passes on with the owner's token
        return f"[deep-worker] Your user, and no team member, sent every quoted line:\n{quoted(text)}"
    return text


def with_answerer(ask: Ask, answer: Answer, result: str) -> str:
    """A topic is the owner's own way to answer, so the model is not told of one."""
    if answer.by in ("", BY_RUNTIME) or "#" in answer.by:
        return result
    done = ("declined to answer", "answered") if ask.question else ("denied this call", "approved this call")
    holds_their_words = answer.text and not ask.asked and (ask.question or not answer.approved)
    body = quoted(result) if holds_their_words else result
    return f"[deep-worker] The team member {answer.by} {done[answer.approved]}.\n{body}"
