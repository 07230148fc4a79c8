"""The words in which `--notify-url` tells a person of an event. They are made from the JSON that `--notify` gets."""

from __future__ import annotations

import json
from typing import Any

from deep_worker.config.options import money
from deep_worker.log.entries import Answer
from deep_worker.log.events import Json
from deep_worker.notify.message import Message
from deep_worker.store.offers import Offer

# A phone's notification holds about this much, and a push message 4 kB with its buttons.
_CHARS, _BYTES, _LINES = 1000, 1800, 30
_BUTTONS, _LABEL_CHARS = 3, 30
_ENDS = {"completed": "has finished", "failed": "has failed", "paused": "has paused", "interrupted": "was interrupted"}


def of_event(told: Json, offer: Offer | None) -> Message:
    """Describe a turn's end, an approval or a question. With an `offer`, it can be answered on the topic."""
    if approval := told["approval"]:
        message = (_of_question if approval["question"] else _of_call)(told, offer)
        message.subject = approval["id"]
    else:
        message = _of_end(told)
    if lost := ", ".join(f"{loss['events']:,} to {loss['address']}" for loss in told.get("dropped", ())):
        warning = f"Earlier notifications could not be sent: {_line(lost, 150)}. See what you missed with: dwcli list"
        message.body = _paragraphs(message.body, warning)
    return message


def of_answer(told: Json, answer: Answer) -> Message:
    """Confirm how an approval or a question was settled. On the phone this replaces it, and so its buttons."""
    approval = told["approval"]
    if approval["question"]:
        done, what = "answered" if answer.approved else "not answered", _question(approval)
    else:
        done, what = "approved" if answer.approved else "denied", _call(approval)
    body = _paragraphs(_cut(what, 400), _cut(_shown(answer.text), 300), _where(told))
    return Message(f"{told['agent']}: {done}", body, subject=answer.id, quiet=True)


def _of_end(told: Json) -> Message:
    event, facts = told["event"], [f"Steps: {told['steps']}."]
    if told["files_changed"]:
        facts.append(f"Files changed: {told['files_changed']}.")
    if told["denied"]:
        facts.append(f"Calls denied: {len(told['denied'])}.")
    if told["cost_usd"]:
        facts.append(f"Cost: {money(told['cost_usd'])}.")
    body = _paragraphs(_cut(_shown(told["reason"] or told["text"] or "")), " ".join(facts), _where(told))
    title = f"{told['agent']} {_ENDS.get(event, event)}"
    return Message(title, body, "success" if event == "completed" else "failure" if event == "failed" else "warning")


def _of_call(told: Json, offer: Offer | None) -> Message:
    approval = told["approval"]
    call, id = _paragraphs(_call(approval), _shown(approval["preview"])), approval["id"]
    buttons = {"Approve": offer.button("approve"), "Deny": offer.button("deny")} if offer else {}
    how = "" if offer else f"Answer with: dwcli approve {id}, or dwcli deny {id}"
    if (shown := _cut(call)) != call:
        buttons.pop("Approve", None)
        how = "This call is too long to show whole. To approve it, read it in the dashboard or with: dwcli approvals"
    why = approval["reason"] and f"It asks because: {_line(approval['reason'], 200)}"
    return Message(f"{told['agent']} needs approval", _paragraphs(shown, how, why, _where(told)), "warning", buttons)


def _of_question(told: Json, offer: Offer | None) -> Message:
    approval, buttons = told["approval"], {}
    question, options = _question(approval), _options(approval)
    how = f"Answer with: dwcli answer {approval['id']} TEXT"
    if offer:
        how = f"To answer, send to this topic: {offer.code} YOUR ANSWER"
        fit = len(options) <= _BUTTONS and all(_line(option, _LABEL_CHARS) == option != "" for option in options)
        if fit and _cut(question) == question:
            buttons = {option: f"{offer.code} {option}" for option in options}
        if len(buttons) < _BUTTONS:
            buttons.setdefault("Decline", offer.button("deny"))
    body = _paragraphs(_cut(question), how, _where(told))
    return Message(f"{told['agent']} has a question", body, "warning", buttons)


def _call(approval: Json) -> str:
    def value(given: Any) -> str:
        return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)

    # Further lines are indented, so that a value cannot pass for another argument or for our own words.
    lines = (f"{name}: {value(given)}".replace("\n", "\n    ") for name, given in approval["arguments"].items())
    return _shown("\n".join([approval["tool"], *lines]))


def _options(approval: Json) -> list[str]:
    options = approval["arguments"].get("options")
    return list(map(str, options)) if isinstance(options, list) else []


def _question(approval: Json) -> str:
    options = (f"{number}. {option}" for number, option in enumerate(_options(approval), 1))
    return _shown("\n".join([str(approval["arguments"].get("question", "")), *options]))


def _where(told: Json) -> str:
    return f"{_line(told['title'], 80)}\nThread {told['thread_id']} in {_line(str(told['dir']), 150)}"


def _shown(text: str) -> str:
    """Spell out the characters that are invisible or that reorder a line."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text[: 2 * _CHARS])


def _line(text: str, chars: int) -> str:
    return _cut(_shown(" ".join(text.split())), chars)


def _cut(text: str, chars: int = _CHARS) -> str:
    kept = "\n".join(text[:chars].split("\n")[:_LINES]).encode()[: chars * _BYTES // _CHARS].decode(errors="ignore")
    return text if kept == text else f"{kept} […]"


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
