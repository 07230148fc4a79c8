"""What a person reads in a notification."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from deep_worker.errors import DeepWorkerError


class Undelivered(DeepWorkerError):
    """An address did not take a message. The text holds no part of its credentials."""


@dataclass(slots=True)
class Message:
    title: str  # it may become a header, so it holds nothing that a model wrote
    body: str
    kind: Literal["info", "success", "warning", "failure"] = "info"
    # The rest is for ntfy alone.
    buttons: dict[str, str] = field(default_factory=dict)  # each label, with the text that it posts to the topic
    subject: str = ""  # a later message with the same subject replaces this one on the phone
    quiet: bool = False
