"""What an entry records for `dwcli audit` alone. No model and no event gets it."""

from __future__ import annotations

from typing import Any, TypedDict

MAX_FILES = 200  # named in one entry; the rest are counted


class TouchedFile(TypedDict):
    path: str
    status: str  # added, modified or deleted
    unsure: bool  # the change may be someone else's


class Audit(TypedDict, total=False):
    """A key that is absent was not recorded."""

    authority: str  # the kind of thing that allowed or denied it, such as "rule"; docs/audit.md lists them
    grounds: str  # which one, such as the rule's text
    ran_in: str  # for a command: "host", or the executor that confined it
    arguments: dict[str, Any]  # those that ran, if a hook has changed the model's
    files: list[TouchedFile]
    files_changed: int
    # These two are for what is no call of the model's, such as an undo.
    kind: str
    subject: str


def touched(files: list[TouchedFile]) -> Audit:
    return Audit(files=files[:MAX_FILES], files_changed=len(files))
