"""What a job is, and the checks that judge one."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    name: str
    task: str
    files: dict[str, str]
    check: Callable[[Path, str], object]  # given the workspace and the answer; an exception counts as a failure


def says(word):
    """The answer holds this as a whole word, its plural or a number."""
    return lambda folder, answer: re.search(rf"(?<![\w.]){re.escape(word)}s?(?!\w|\.\d)", answer, re.IGNORECASE)


def has(path, text):
    """The file's lines are these, apart from blank lines and the space around each."""

    def lines(content):
        return [line.strip() for line in content.splitlines() if line.strip()]

    return lambda folder, answer: lines((folder / path).read_text()) == lines(text)


def passes(code):
    """Python code that uses the workspace's modules runs without an error."""

    def check(folder, answer):
        done = subprocess.run([sys.executable, "-B", "-c", code], cwd=folder, env={}, capture_output=True, timeout=20)
        return done.returncode == 0

    return check


def parses(path, value):
    return lambda folder, answer: json.loads((folder / path).read_text()) == value


def absent(*paths):
    return lambda folder, answer: not any((folder / path).exists() for path in paths)


def every(*checks):
    return lambda folder, answer: all(check(folder, answer) for check in checks)
