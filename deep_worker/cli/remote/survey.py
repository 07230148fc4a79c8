"""Ask several hosts at once for the JSON of one dwcli command."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

ANSWER_SECONDS = 20
Answer = tuple[str, Any, list[str]]  # the host, its JSON or None, and its problems


class Survey:
    def __init__(self, names: list[str], argv: list[str]) -> None:
        # Each has a session of its own and so no terminal, on which several prompts for a password would collide.
        self._asked = {
            name: Popen(
                [sys.executable, "-I", "-m", "dwcli", f"--host={name}", *argv],
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                errors="replace",
                start_new_session=True,
            )
            for name in names
        }
        self._pool = ThreadPoolExecutor(len(names))

    def __enter__(self) -> Survey:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._asked.values():
            process.terminate()
        self._pool.shutdown()

    def answers(self) -> Iterator[Answer]:
        """Yield the answers in the order in which they come."""
        for future in as_completed([self._pool.submit(self._answer, name) for name in self._asked]):
            yield future.result()

    def _answer(self, name: str) -> Answer:
        process = self._asked[name]
        try:
            printed, said = process.communicate(timeout=ANSWER_SECONDS)
            return name, json.loads(printed), said.splitlines() if process.returncode else []
        except TimeoutExpired:
            return name, None, [f"{name} did not answer within {ANSWER_SECONDS} s."]
        except ValueError:
            return name, None, said.removeprefix("dwcli: ").splitlines() or [f"{name} gave no answer."]
