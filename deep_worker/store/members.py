"""This module stores the team's members. The file holds only the hashes of their tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from deep_worker.config.paths import Home, write_private
from deep_worker.errors import DeepWorkerError, Refused

VERSION = 1
Role = Literal["viewer", "operator"]
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,31}")
# A transcript or the audit uses these words for those who are no members.
_RESERVED = (
    "owner",
    "you",
    "user",
    "system",
    "parent",
    "agent",
    "assistant",
    "tool",
    "deep-worker",
    "ntfy",
    "schedule",
)


class Member(NamedTuple):
    name: str
    role: Role
    agents: list[str] | None  # None stands for all, also those that are yet to be made
    token_hash: str
    added: float


def check_name(given: str) -> str:
    """Return the name in lower case, so that no two members differ by case alone."""
    if not _NAME.fullmatch(name := given.strip().lower()):
        raise Refused(
            f"{given[:80]!r} is not a valid member's name. Use up to 32 ASCII letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )
    if name in _RESERVED:
        raise Refused(
            f"In transcripts and the audit, {name!r} stands for someone who is no member. Choose another name."
        )
    return name


def load(home: Home) -> list[Member]:
    path = home.run / "members.json"
    try:
        data = json.loads(path.read_bytes())
        if data["version"] > VERSION:
            raise DeepWorkerError(f"{path} is from a newer deep-worker. Upgrade deep-worker to use it.")
        members = [Member(**one) for one in data["members"]]
        if all(map(_is_sound, members)):
            return members
    except FileNotFoundError:
        return []
    except OSError as error:
        raise DeepWorkerError(f"{path} cannot be read, so no member has access: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        pass
    raise DeepWorkerError(f"{path} is damaged, so no member has access. Delete it, and add the members again.")


def save(home: Home, members: Iterable[Member]) -> None:
    listed = [member._asdict() for member in members]
    write_private(home.run / "members.json", json.dumps({"version": VERSION, "members": listed}, indent=2) + "\n")


def _is_sound(member: Member) -> bool:
    agents = member.agents
    return (
        bool(_NAME.fullmatch(member.name))
        and member.role in get_args(Role)
        and (agents is None or (isinstance(agents, list) and all(isinstance(name, str) for name in agents)))
        and isinstance(member.token_hash, str)
        and isinstance(member.added, int | float)
    )
