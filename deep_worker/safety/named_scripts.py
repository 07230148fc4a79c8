"""Find the scripts of a workspace that a hook or an MCP server would run. This reads text, so it is a best effort."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from deep_worker.safety.shell.data_operands import data_operands

MAX_SCRIPTS = 500
_SUFFIXES = (
    ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".sh", ".bash", ".zsh", ".fish", ".rb", ".pl", ".php", ".lua",
    ".go", ".jar", ".awk", ".jq", ".ps1",
)  # fmt: skip
_PROJECT = re.compile(
    r"\$\{?(?:CLAUDE_PROJECT_DIR|workspaceFolder|PWD)\b(?::-[^}]*)?\}?|\$\((?:git rev-parse|pwd)[^)]*\)"
)
_WORD = re.compile(r"[^\s;|&()<`=]+")
_WRITTEN = re.compile(r">>?\s*[^\s;|&]+")  # a log changes with every run
_RUNS_NEXT = ("source", ".", "sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl")
_ENTERS = ("cd", "--directory", "--project", "--prefix", "-C")
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+\.*([\w.]*)[ \t]+)?import[ \t]+([\w., ]+)", re.MULTILINE)
_NEIGHBOUR = re.compile(r"[\w.-][\w./-]{0,200}\.(?:sh|bash|[cm]?js|ts|rb)\b")


def named_scripts(commands: Iterable[str], root: Path, start: Path) -> list[Path]:
    """Return the files in `root` that these commands run from there or from `start`, even if they are missing.

    With each script come those beside it that it imports or names. At most one more than MAX_SCRIPTS are returned.
    """
    found: dict[Path, None] = {}
    waiting = [path for command in commands for path in _in_command(command, list({root: 0, start: 0}))]
    while waiting and len(found) <= MAX_SCRIPTS:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in found and path.is_relative_to(root) and not os.path.isdir(path):
            found[path] = None
            waiting += islice(_beside(path), MAX_SCRIPTS)
    return sorted(found)


def _in_command(command: str, folders: list[Path]) -> Iterator[Path]:
    text = _WRITTEN.sub(" ", _PROJECT.sub(".", command.replace("\0", "")))
    words = _WORD.findall(re.sub("[\"']", "", text))
    with suppress(ValueError):  # a quoted name may hold blanks
        words += ["", *(word for word in shlex.split(text) if " " in word)]
    data = list(data_operands(text))
    # A name is data only if it is so wherever it stands.
    may_run = Counter(words) - Counter(_WORD.findall(" ".join(data)) + [word for word in data if " " in word])
    for before, word in zip(["", *words], words, strict=False):
        if before in _ENTERS:
            folders = [*folders, folders[0] / word]
        for folder in folders:
            if before == "-m":
                yield from _module(folder, f"{word}.__main__")
            if word not in may_run:
                continue
            yield from (folder / name for name in _RECIPES.get(word, ()))
            path = folder / word
            if word.endswith(_SUFFIXES) or (os.path.isfile(path) and (before in _RUNS_NEXT or _is_program(path))):
                yield path


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) or _head(path, 2) == "#!"


def _beside(script: Path) -> Iterator[Path]:
    text = _head(script, 200_000)
    if script.suffix == ".py" or "python" in text.partition("\n")[0]:
        for package, names in _IMPORT.findall(text):
            for name in re.findall(r"[\w.]+", names):
                yield from _module(script.parent, f"{package}.{name}")
    elif script.suffix != ".json":
        names = Counter(_NEIGHBOUR.findall(text))
        if names and _is_shell_script(script, text):
            names -= Counter(_NEIGHBOUR.findall(" ".join(data_operands(text))))
        yield from filter(os.path.isfile, (script.parent / name for name in names))


def _is_shell_script(path: Path, text: str) -> bool:
    return path.suffix == ".sh" or bool(re.match(r"#!.*sh\b", text))


def _module(folder: Path, dotted: str) -> Iterator[Path]:
    for name in filter(str.isidentifier, dotted.split(".")):
        yield from filter(os.path.isfile, (folder / f"{name}.py", folder / name / "__init__.py"))
        folder /= name


def _head(path: Path, size: int) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(size).decode(errors="replace")
    return ""
