"""Which words of a command name files that it only checks, formats or reads, as `ruff check app.py` does.

A program that is not listed here may run its arguments, as `pytest` and `uv run` do.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_CHECKERS = (
    "ruff|black|isort|flake8|pylint|pyflakes|pycodestyle|pydocstyle|mypy|pyright|basedpyright|ty|pyrefly|bandit|yapf|"
    "autopep8|autoflake|pyupgrade|py_compile|eslint|prettier|biome|oxlint|dprint|deno (?:fmt|lint|check)|shellcheck|"
    "shfmt|gofmt|gofumpt|goimports|go (?:fmt|vet)|rubocop|standardrb|phpcs|phpcbf|stylua|luacheck|codespell|typos|"
    "(?:ba|z)?sh -n|node --check|ruby -c|php -l"
)
# What these print or build may be run by another command, as in `cat a.sh | sh`.
_READERS = r"cat|head|tail|wc|grep|diff|cmp|ls|stat|test|\[|sha256sum|git (?:add|diff|status|log)"
_IDLE = ("", "cd", "echo", "printf", "exit", "true", "false", "set")
_LAUNCHER = (
    r"(?:uvx|npx|bunx|(?:uv|pipx|poetry|pdm|hatch|pipenv) run|(?:npm|pnpm|yarn|bundle) exec|pnpm|yarn|python[\d.]* -m)"
    r"(?: -(?:-|q|y|-quiet|-yes|-no-install|-no-sync|-frozen|-locked))* "
)
_FOLDER = r"(?:\S{0,200}/)?"
# A reader counts only by its bare name, since `pnpm test` and `scripts/test` are the project's own programs.
_KNOWN = re.compile(rf"(?:{_FOLDER}(?:{_LAUNCHER})*(?:(?P<checker>{_CHECKERS})(?:@\S+)?|tsc)|{_READERS})(?= |$)")
# A checker's settings, plug-ins and formatters can be code, as in `eslint -c rules.js`.
_LOADS = re.compile(r"-[cfr]|--.*(?:config|rc|plugin|rule|require|format|parser|exec|python|hook|bootstrap).*")


def data_operands(source: str) -> Iterator[str]:
    """Yield each such word, once for each time that it stands as one. In doubt, there is none."""
    if not _KNOWN.search(source):
        return
    from deep_worker.safety.shell.parser import parse

    if (script := parse(source)).problems:
        return
    lines = [[word.text for word in command.words] or [""] for command in script.commands]
    found = [(words, _KNOWN.match(" ".join(words))) for words in lines]
    runs_nothing = all(known or words[0] in _IDLE for words, known in found)
    for words, known in found:
        if known and (known["checker"] or runs_nothing):
            operands = words[known[0].count(" ") + 1 :]
            for before, word in zip(["", *operands], operands, strict=False):
                is_loaded = known["checker"] and "=" not in before and _LOADS.fullmatch(before)
                if not (is_loaded or word.startswith("-") or "(" in word or "`" in word):
                    yield word
