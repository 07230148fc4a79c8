"""Reading from a call's own words which files it is likely to write, and when in its run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import Any, Literal

from deep_worker.safety.shell.parser import Command, parse
from deep_worker.safety.shell.words import Word
from deep_worker.snapshots import editors, reach, versions
from deep_worker.snapshots.claims import Claim, When, pattern_of

# A "checker" or a "wait" takes time and writes no source. Only a "program" may write anything at any time.
_Kind = Literal["idle", "utility", "formatter", "wait", "checker", "program"]

_IDLE = re.compile(
    r"|cd|pushd|popd|echo|printf|cat|true|false|:|\[|test|set|export|exit|read|pwd|ls|head|tail|grep|rg|find|sort|uniq"
    r"|wc|cut|tr|sed|awk|jq|diff|date|seq|basename|dirname|which|source|\."
)
_UTILITY = re.compile(
    r"(rm|rmdir|mv|cp|ln|touch|mkdir|chmod|tee|truncate|rsync|git (mv|rm)) |(sed|perl) (.* )?(-[a-zA-Z]*i|--in-place)"
)
_UNNAMED = re.compile(  # these write files that they do not name
    r"(patch|tar|unzip|git (apply|am|checkout|switch|restore|reset|revert|stash|clean|merge|rebase|cherry-pick|pull))"
    r"( |$)|find .* -delete"
)
_FORMATTER = re.compile(
    r"(\S+ ){0,2}(black|isort|yapf|autopep8|prettier|gofmt|goimports|rustfmt|clang-format|shfmt"
    r"|(ruff|cargo|go|deno|dotnet|dart|mix|biome|terraform) (format|fmt))( |$)|.* --(fix|write)( |$)"
)
_FORMAT_TASK = re.compile(
    r"(make|just|task|npm|pnpm|yarn|bun)( run)? (format|fmt|(lint:)?fix)$"
    r"|(\S+ )?(\S*/)?(auto.?)?(format|fmt)(\.sh|\.py)?$"
)
_ONLY_CHECKS = re.compile(r" --(check|diff|dry-run)\b")
_CHECKER = re.compile(
    r"(?<![a-z])((py|unit|c|vi|next)?tests?|r?spec|jest|mocha|phpunit|tox|nox|check|(es|py)?lint|mypy|clippy)(?![a-z])"
)
_GENERATOR = re.compile(r"(?<![a-z])((code)?gen|generate|protoc)(?![a-z])")
_INSTALLER = re.compile(
    r"(npm|pnpm|yarn|bun|uv|poetry|pdm|cargo|go|bundle|composer) "
    r"(i|install|add|remove|uninstall|get|update|upgrade|mod|require)( |$)"
)
_MANIFESTS = ("package.json", "pyproject.toml", "Cargo.toml", "go.mod", "Gemfile", "composer.json")
_NAME = re.compile(r"[\w./-]+")
_MAX_TEXT = 100_000  # characters of a script or of arguments in which names are looked for


@dataclass(slots=True)
class Intent:
    claims: set[Claim] = field(default_factory=set)
    mentions: set[str] = field(default_factory=set)  # the file names in its script, or in a tool's arguments
    has_program: bool = False  # a part of it may write anything
    ends_with_program: bool = False
    waits: bool = False  # it runs tests or sleeps, and that is when people edit
    uses_git: bool = False
    uses_editor: bool = False
    reach: set[Claim] | None = None  # all that it can write, if that is known. See `reach`


def of_call(words: str | tuple[str, Any], root: bytes) -> Intent:
    """`words` is a shell command, or else a tool's name and its arguments. This blocks."""
    if isinstance(words, str):
        return _of_command(words, root)
    name, arguments = words
    if _CHECKER.search(name.lower()):
        return Intent(waits=True)
    mentions = _names(repr(arguments))
    claims = {Claim(pattern_of(Word(name)), "any", "added") for name in mentions if len(mentions) < 100}
    return Intent(claims, mentions, has_program=True, ends_with_program=True, uses_git="git" in name.lower())


def _of_command(text: str, root: bytes) -> Intent:
    script = parse(text)
    pairs = zip_longest(script.commands, script.commands[1:])
    parts = [part for part, after in pairs if not (after and _wraps(part, after))]
    kinds = [_kind(part) for part in parts]
    slow = [index for index, kind in enumerate(kinds) if kind in ("wait", "checker", "program")]
    intent = Intent(
        has_program="program" in kinds or bool(script.problems),
        ends_with_program=bool(slow) and kinds[slow[-1]] == "program",
        waits="wait" in kinds or "checker" in kinds,
        uses_git=any(part.program == "git" for part in parts),
        uses_editor=any(editors.PROGRAMS.fullmatch(part.program) for part in parts),
        reach=reach.of_script(script, root),
    )
    for index, (part, kind) in enumerate(zip(parts, kinds, strict=True)):
        outputs = [redirect.target for redirect in part.redirects if redirect.writes]
        if index in slow or not part.words:  # a group's redirection has no words, and lasts as long as the group
            intent.claims.update(Claim(pattern_of(word), "any") for word in outputs if word.literal)
        else:
            when: When = "any" if not slow else "start" if index < slow[0] else "end" if index > slow[-1] else "any"
            is_amid = bool(slow) and when == "any"  # its time is unknown, so only a plain name counts
            for pattern, status in [*((pattern_of(word), "") for word in outputs), *_targets(part, kind, root)]:
                intent.claims.update([] if is_amid and "*" in pattern else [Claim(pattern, when, status)])
        if kind == "program":
            intent.mentions |= _names(_code(part, root))
            if _INSTALLER.match(_line(part)):
                intent.claims.update(Claim(name, "any") for name in _MANIFESTS)
            if index == slow[-1] and _GENERATOR.search(_line(part)):
                intent.claims.add(Claim("*", "end"))
    return intent


def _wraps(part: Command, after: Command) -> bool:
    return after.place.wrappers == (*part.place.wrappers, part.program) and not part.redirects


def _line(part: Command) -> str:
    return " ".join([part.program, *(word.text[:200] for word in part.words[1:50])])


def _kind(part: Command) -> _Kind:
    line = _line(part)
    if _UTILITY.match(line) or _UNNAMED.match(line):
        return "utility"
    if _IDLE.fullmatch(part.program) or re.match(r"git (add|status|diff|log|show)\b", line):
        return "idle"
    if part.program in ("sleep", "wait"):
        return "wait"
    if _FORMATTER.match(line) or _FORMAT_TASK.match(line):
        return "checker" if _ONLY_CHECKS.search(line) else "formatter"
    return "checker" if _CHECKER.search(line) and not _INSTALLER.match(line) else "program"


def _targets(part: Command, kind: _Kind, root: bytes) -> Iterator[tuple[str, str]]:
    operands = [word for word in part.words[1:] if not word.text.startswith("-")]
    if kind == "formatter":
        named = [word for word in operands if not word.literal or _is_path(word.text, root)]
        yield from ((pattern, "modified") for pattern in [*map(pattern_of, named)] or ["*"])
    elif kind == "utility" and _UNNAMED.match(_line(part)):
        yield "*", ""
    elif kind == "utility":
        status = {"rm": "deleted", "rmdir": "deleted", "mkdir": "added"}.get(part.program, "")
        yield from ((pattern_of(word), status) for word in operands)


def _is_path(text: str, root: bytes) -> bool:
    return "/" in text or "." in text or os.path.lexists(os.path.join(os.fsdecode(root), text))


def _code(part: Command, root: bytes) -> str:
    """Return the script that a program runs, whether it is given inline or as a file."""
    texts = [redirect.target.text for redirect in part.redirects if redirect.operator.startswith("<<")]
    words = [word.text for word in part.words]
    texts += [after for word, after in pairwise(words) if word in ("-c", "-e")]
    for word in words[:4]:
        path = os.path.join(root, os.fsencode(word))
        if os.path.isfile(path) and (found := os.lstat(path)).st_size <= _MAX_TEXT:
            texts.append((versions.content(path, found) or b"").decode(errors="replace"))
    return "\n".join(texts)


def _names(text: str) -> set[str]:
    return {name for name in _NAME.findall(text[:_MAX_TEXT]) if name.strip("./") and len(name) < 4096}
