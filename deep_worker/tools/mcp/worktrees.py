"""How an MCP server is started for a worktree: it gets the worktree's folders, but runs the checkout's code.

The command line is only read as text, so telling code from data is a best effort. All of it blocks.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from deep_worker.safety.paths import Linked
from deep_worker.tools.mcp.config import ServerConfig

# These load code or settings from their working folder, or start a program that might.
_LAUNCHER = re.compile(
    r"(npx|npm|pnpm|pnpx|yarn|bun|bunx|deno|tsx|ts-node|uv|poetry|pipenv|pdm|hatch|rye|pixi|conda|mamba|micromamba"
    r"|go|cargo|dotnet|java|mvnw?|gradlew?|bundle|composer|mix|dart|swift|make|just|task|mise|asdf|nix|direnv|dotenv"
    r"|docker-compose|env|sh|bash|dash|zsh|fish|pwsh)"
)
_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|ruby|perl|php)[\d.]*")
_CODE_FLAGS = (
    "--directory", "--project", "--project-directory", "--prefix", "--cwd", "-C", "--from", "--with", "--with-editable",
    "--editable", "--package", "--spec", "-cp", "-classpath", "--class-path",
)  # fmt: skip
_CODE_VARIABLE = re.compile(r"PATH|(PYTHON|CLASS|GO)PATH|(NODE|GEM|LD|DYLD|UV)_\w+|\w+LIB|VIRTUAL_ENV|PYTHONHOME")


def for_worktree(server: ServerConfig, tree: Linked) -> ServerConfig:
    if server.transport != "stdio":
        return server
    home = os.path.normpath(os.path.join(tree.dir, server.cwd))
    command = os.path.join(home, server.command) if "/" in server.command else server.command
    moves = os.path.isdir(tree.in_worktree(home)) and not _loads_from_its_folder(command, server, home)

    def placed(value: str, is_code: bool) -> str:
        """Spell a path so that code and existing files are the checkout's, and folders and new files the worktree's."""
        path, is_bare = os.path.normpath(os.path.join(home, value)), not re.search("[/.]", value)
        if is_code or os.path.isfile(path):
            # A bare name such as `test` may be a subcommand or a package, even if a file has that name too.
            is_path = (is_code and os.path.isfile(path)) if is_bare else os.path.exists(path)
            return path if moves and is_path else value
        if re.match(r"\.\.?(/|$)", value) or (not is_bare and not os.path.isabs(value) and os.path.isdir(path)):
            return tree.in_worktree(path)
        return _checkout(tree).sub(lambda _: str(tree.top), value)  # also inside `FOLDER:/data` or a URL

    args = tuple(flag + placed(value, is_code) for flag, value, is_code in _arguments(command, server.args))
    env = {name: placed(value, bool(_CODE_VARIABLE.fullmatch(name))) for name, value in server.env.items()}
    return replace(server, command=command, args=args, env=env, cwd=tree.in_worktree(home) if moves else home)


def reaches_checkout(server: ServerConfig, tree: Linked) -> bool:
    """Tell whether a server that is started for a worktree still has a way into the checkout."""
    moved = for_worktree(server, tree)
    words = (moved.cwd, moved.command, *moved.args, *moved.env.values())
    return server.transport == "stdio" and any(map(_checkout(tree).search, words))


def _arguments(command: str, args: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield each argument as its `NAME=` if it has one, its value, and whether that names code to run."""
    name = os.path.basename(command)
    is_launcher = code_follows = _runs_code(name)
    for before, word in zip(["", *args], args, strict=False):
        named = re.match(r"[\w-]+=", word)
        flag, is_operand = named[0] if named else "", not (named or word.startswith("-"))
        is_code = (flag[:-1] or before) in _CODE_FLAGS or bool(_CODE_VARIABLE.fullmatch(flag[:-1]))
        yield flag, word.removeprefix(flag), is_code or (is_operand and code_follows)
        if is_operand and not is_code:
            code_follows = is_launcher and (word in ("run", "exec", "dlx") or _runs_code(os.path.basename(word)))


def _runs_code(name: str) -> bool:
    return bool(_LAUNCHER.fullmatch(name) or _INTERPRETER.fullmatch(name)) or name in ("uvx", "pipx")


def _loads_from_its_folder(command: str, server: ServerConfig, home: str) -> bool:
    searched = (value for name, value in server.env.items() if re.fullmatch(r"(PYTHON|CLASS|NODE_)?PATH", name))
    if "NODE_OPTIONS" in server.env or not all(os.path.isabs(each) for value in searched for each in value.split(":")):
        return True
    if _INTERPRETER.fullmatch(name := os.path.basename(command)):
        script = next((word for word in server.args if not re.fullmatch(r"-[uBOSIsE]+", word)), "")
        return not os.path.isfile(os.path.join(home, script))  # with a script it looks beside that, with `-m` here
    return bool(_LAUNCHER.fullmatch(name)) or "compose" in server.args or _is_shell_script(command)


def _is_shell_script(command: str) -> bool:
    """Such a wrapper often starts the server by a relative path."""
    if not (os.path.isabs(command) and os.path.isfile(command) and os.access(command, os.R_OK)):
        return False
    with open(command, "rb") as file:
        return bool(re.match(rb"#!.*\b(ba|da|z)?sh\b", file.readline(200)))


def _checkout(tree: Linked) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.-]){re.escape(str(tree.checkout))}(?=$|[/:,;\"' ])")
