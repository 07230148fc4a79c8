"""The editor's modes, each of which stands for two launch flags."""

from __future__ import annotations

from acp import schema

from deep_worker.client.answers import OpenedThread
from deep_worker.config.settings import Flags
from deep_worker.errors import Refused

_MODES = {
    "ask": ("Ask", "Ask where the permission rules say so"),
    "plan": ("Plan", "Change nothing until you accept a plan"),
    "no-approvals": ("No approvals", "Ask for no approval; deny rules still hold"),
}


def current(opened: OpenedThread) -> str:
    return "plan" if opened["plan"] else "no-approvals" if opened["skip_permissions"] else "ask"


def state(opened: OpenedThread) -> schema.SessionModeState:
    available = [schema.SessionMode(id=id, name=name, description=text) for id, (name, text) in _MODES.items()]
    return schema.SessionModeState(current_mode_id=current(opened), available_modes=available)


def flags(mode: str) -> Flags:
    if (id := mode.strip().lower()) not in _MODES:
        raise Refused(f"There is no mode {mode[:100]!r}. Choose one of: {', '.join(_MODES)}.")
    return {"plan": id == "plan", "skip_permissions": id == "no-approvals"}
