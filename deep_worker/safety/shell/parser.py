"""A shell command, taken apart into the simple commands that it would run."""

from __future__ import annotations

import itertools
import re
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from deep_worker.safety.shell.words import Word, read_word, read_words, source
from deep_worker.safety.shell.wrappers import SHELLS, wrapped

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_BYTES = 120_000  # Linux takes no single argument over 128 KiB
MAX_DEPTH = 100
MAX_WRAPPERS = 16
MAX_NODES = 20_000
MAX_CPU_SECONDS = 0.5

_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_EVALUATING = ("arithmetic_expansion", "c_style_for_statement", "subscript", "test_command", "function_definition")


@dataclass(slots=True, frozen=True)
class Redirect:
    operator: str  # as written, without the descriptor
    target: Word  # for `<<` and `<<<`, the text

    @property
    def writes(self) -> bool:
        """Tell whether it opens a file for writing, which `2>&1` does not."""
        copies = self.operator.startswith(">&") and re.fullmatch(r"\d*-?", self.target.text)
        return ">" in self.operator and not copies


@dataclass(slots=True, frozen=True)
class Place:
    """Where a command stands in its script."""

    subshells: tuple[int, ...] = ()  # those around it, outermost first; a `cd` lasts as long as they do
    function: str = ""  # the function whose body holds it
    concurrent: bool = False  # in a pipeline or in the background
    wrappers: tuple[str, ...] = ()  # the programs that run it, outermost first


@dataclass(slots=True, frozen=True)
class Command:
    """One simple command. A bare assignment, or the redirections of a group, has no words."""

    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...] = ()
    assignments: tuple[Word, ...] = ()
    place: Place = Place()

    @property
    def program(self) -> str:
        """The program's name without its folder."""
        return self.words[0].text.rpartition("/")[2] if self.words else ""


@dataclass(slots=True)
class Script:
    commands: list[Command] = field(default_factory=list)  # a wrapper comes before what it runs
    problems: list[str] = field(default_factory=list)  # why `commands` may not be all that runs
    dynamic: list[str] = field(default_factory=list)  # why the parts, each harmless alone, may do more together
    too_big: bool = False  # a limit ended the parse


def parse(command: str) -> Script:
    reader = _Reader()
    try:
        reader.read(command, Place(), 0)
    except _TooBig as error:
        reader.script.too_big = True
        reader.script.problems.append(str(error))
    return reader.script


class _TooBig(Exception):
    pass


class _Reader:
    def __init__(self) -> None:
        self.script = Script()
        self._ids = itertools.count()
        self._nodes = self._bytes = 0
        self._source = b""
        self._printed = ""  # the output of the last simple command, where its text shows that
        self._deadline = time.thread_time() + MAX_CPU_SECONDS

    def read(self, text: str, place: Place, depth: int) -> None:
        data = text.encode(errors="replace")
        self._bytes += len(data)
        if len(data) > MAX_BYTES or self._bytes > 3 * MAX_BYTES:
            raise _TooBig(f"it is longer than {MAX_BYTES:,} bytes")
        if len(data) > 2000:
            # Some input costs the grammar quadratic time. A trial run is cut off by ending its input.
            _parser().parse(lambda at, _: b"" if self._late() else data[at : at + 512])
            if self._late():
                raise _TooBig("it takes too long to parse")
        root = _parser().parse(data).root_node
        if (spaced := _space_lines(data, root)) != data:
            self.read(spaced.decode(), place, depth + 10)
            return
        if root.has_error:
            self.script.problems.append("part of its syntax is not understood")
        outer, self._source = self._source, data
        self._visit(root, place, depth)
        self._source = outer

    def _late(self) -> bool:
        return time.thread_time() > self._deadline

    def _subshell(self, place: Place) -> Place:
        return replace(place, subshells=(*place.subshells, next(self._ids)))

    def _count(self, nodes: int) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise _TooBig(f"it has more than {MAX_NODES:,} parts")

    def _visit(self, root: Node, place: Place, depth: int) -> None:
        # No recursion: a long `a && b && c` is as deep a tree as it is long.
        stack: list[tuple[Node, Place, int, list[Node]]] = [(root, place, depth, [])]
        while stack:
            node, place, depth, redirects = stack.pop()
            self._count(1)
            if depth > MAX_DEPTH:
                raise _TooBig(f"it is nested more than {MAX_DEPTH} deep")
            kind, children = node.type, node.named_children
            redirected = None
            self._note_dynamic(node)
            if kind == "redirected_statement":
                redirects = [child for child in children if child.type in _REDIRECTS] + redirects
                redirected = node.child_by_field_name("body")
            elif kind in ("list", "pipeline", "negated_command") and children:
                redirected = children[-1]  # the grammar gives its redirections to the whole list
            if kind in ("command", "declaration_command", "unset_command"):
                self._simple(node, redirects, place, depth)
            elif redirects and redirected is None:
                self.script.commands.append(Command((), self._redirects(redirects)[0], place=place))
            if kind == "variable_assignment":
                self.script.commands.append(Command((), assignments=(read_word(node),), place=place))
            elif kind == "function_definition" and children:
                place = replace(self._subshell(place), function=source(children[0]), concurrent=False)
                if attached := [child for child in children if child.type in _REDIRECTS]:
                    self.script.commands.append(Command((), self._redirects(attached)[0], place=place))
            elif kind == "subshell" or kind in _SUBSTITUTIONS:
                place = self._subshell(place)
                if source(node).startswith("`") and "\\`" in source(node):
                    self.read(source(node)[1:-1].replace("\\`", "`"), place, depth + 10)
                    continue
            elif kind == "heredoc_redirect":
                self._backticks(node, place, depth)
            ahead = {a.id for a, b in itertools.pairwise(node.children) if b.type == "&"}
            for child in reversed(children):
                inner = place
                if kind == "pipeline" or child.id in ahead:
                    inner = replace(self._subshell(place), concurrent=True)
                if kind == "command" and child.type == "variable_assignment":
                    stack += [(part, inner, depth + 1, []) for part in child.named_children]
                elif child.child_count:
                    deeper = depth + (kind not in ("list", "pipeline", "redirected_statement"))
                    stack.append((child, inner, deeper, redirects if child == redirected else []))

    def _note_dynamic(self, node: Node) -> None:
        """Bash runs commands that it finds in the values used by arithmetic, tests and most `${...}` forms."""
        kind, found = node.type, ""
        if kind in _SUBSTITUTIONS:
            found = "it uses one command's output in another"
        elif kind in _EVALUATING or (kind == "compound_statement" and source(node).startswith("((")):
            found = "it has arithmetic, a test or a function"
        elif kind == "expansion" and not re.fullmatch(r"\$\{\w+\}", source(node)):
            found = "it has a ${...} expansion"
            if any(not c.child_count and re.search(r"`|[$<>]\(", source(c)) for c in node.named_children):
                self.script.problems.append("part of its syntax is not understood")
        elif kind == "for_statement" and not source(node.child_by_field_name("variable") or node).islower():
            found = "its loop sets an environment variable"
        elif kind == "ansi_c_string" and "\0" in read_word(node).text:
            found = "a word holds a NUL"
        elif kind == "heredoc_redirect" and not _heredoc(node).literal:
            found = "its heredoc is expanded"
        elif kind == "file_redirect" and re.search(r"[$`]|/dev/(tcp|udp)/", re.sub(r"['\"\\]", "", source(node))):
            found = "it redirects to a place that is not a known file"
        if found:
            self.script.dynamic.append(found)

    def _backticks(self, heredoc: Node, place: Place, depth: int) -> None:
        """Read the backtick substitutions in a heredoc, since the grammar finds only `$(...)` there."""
        if not (body := _heredoc(heredoc)).literal:
            for inner in re.findall(r"`([^`]*)`", re.sub(r"\\.", "", body.text)):
                self.read(inner, self._subshell(place), depth + 10)

    def _simple(self, node: Node, outer: list[Node], place: Place, depth: int) -> None:
        self._count(node.child_count)
        nodes, assignments, attached = [], [], []
        for child in node.children:
            if child.type in _REDIRECTS:
                attached.append(child)
            elif child.type == "variable_assignment" and node.type == "command":
                assignments.append(read_word(child))
            elif not child.is_missing and child.type not in ("comment", "subshell"):
                nodes.append(child)
        redirects, strays = self._redirects(attached + outer)
        words = read_words(sorted(nodes + strays, key=lambda n: n.start_byte), self._source)
        self._add(command := Command(tuple(words), redirects, tuple(assignments), place), depth)
        if command.program != "tee":
            self._printed = _printed(command)

    def _redirects(self, nodes: list[Node]) -> tuple[tuple[Redirect, ...], list[Node]]:
        """Return the redirections, and the command's arguments that the grammar put inside them."""
        found: list[Redirect] = []
        strays: list[Node] = []
        for node in nodes:
            operator = next((child.type for child in node.children if not child.is_named), "")
            if node.type == "heredoc_redirect":
                inner, more = self._redirects(node.children_by_field_name("redirect"))
                found += [Redirect("<<", _heredoc(node)), *inner]
                strays += node.children_by_field_name("argument") + more
            else:
                targets = [child for child in node.named_children if child.type != "file_descriptor"]
                closes = operator.endswith("-") or not targets
                found.append(Redirect(operator, Word("") if closes else read_word(targets[0])))
                strays += targets if closes else targets[1:]
        return tuple(found), strays

    def _add(self, command: Command, depth: int) -> None:
        self.script.commands.append(command)
        if not command.words:
            return
        if len(command.place.wrappers) > MAX_WRAPPERS:
            raise _TooBig(f"it is wrapped more than {MAX_WRAPPERS} deep")
        if not command.words[0].literal:
            self.script.problems.append("a program's name is known only when it runs")
        stdin = next((r.target for r in reversed(command.redirects) if r.operator in ("<<", "<<<")), None)
        place = replace(command.place, wrappers=(*command.place.wrappers, command.program))
        if command.program not in ("eval", "command", "builtin", "time"):
            place = self._subshell(place)
        for inner in wrapped(command.program, list(command.words[1:]), stdin):
            if isinstance(inner, list):
                self._add(replace(command, words=tuple(inner), place=place), depth)
                continue
            if not inner.literal:
                self.script.problems.append(f"what {command.program} runs is known only when it runs")
            text = inner.text
            if command.program in SHELLS and command.place.concurrent and not (text or inner.literal):
                text, self._printed = self._printed, ""  # it reads a pipe, as in `echo reboot | sh`
            self.read(text, place, depth + 1)


def _printed(command: Command) -> str:
    texts = [word.text for word in command.words[1:]]
    if command.program == "echo":
        return " ".join(itertools.dropwhile(re.compile("-[neE]+").fullmatch, texts)).replace("\\n", "\n")
    if command.program == "printf" and texts:
        values = iter(texts[1:])
        first = re.sub("%[sb]", lambda _: next(values, ""), texts[0])
        return "\n".join([first, *values]).replace("\\n", "\n")
    fed = (redirect.target.text for redirect in command.redirects if redirect.operator in ("<<", "<<<"))
    return next(fed, "") if command.program == "cat" else ""


def _parser() -> Parser:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _space_lines(data: bytes, root: Node) -> bytes:
    """The grammar joins a line that starts with a backslash to the one before, unless it is indented."""

    def space(match: re.Match[bytes]) -> bytes:
        node = root.descendant_for_byte_range(match.start(), match.end())
        return b"\n" if node and re.search("string|heredoc", node.type) else b"\n "

    return re.sub(rb"(?<!\\)\n(?=\\)", space, data)


def _heredoc(node: Node) -> Word:
    parts = {child.type: source(child) for child in node.children if child.type.startswith("heredoc_")}
    body = parts.get("heredoc_body", "")
    quoted = re.search(r"""['"\\]""", parts.get("heredoc_start", ""))
    return Word(body, bool(quoted) or not re.search(r"[$`]", body))
