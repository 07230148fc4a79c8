"""Read the MCP server files of Claude Code, Claude Desktop, Cursor and VS Code."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from deep_worker.config.binding import EDITOR_SERVERS
from deep_worker.config.mcp_servers import parse_json, servers_in
from deep_worker.errors import Refused
from deep_worker.safety.secrets import is_secret

MAX_FILE_BYTES = 50_000_000  # ~/.claude.json also holds history
MAX_SERVERS = 64

_VARIABLE = re.compile(r"\$\{(env:)?([A-Za-z_]\w*|/)(?::-([^}]*))?\}", re.ASCII)
_INPUT = re.compile(r"\$\{(?:input|command|config):[^}]*\}")  # only VS Code can fill these in
_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"(.*?)"|'(.*?)'|(.*?))(?:\s+#.*|\s*)""")
_CREDENTIAL = re.compile(r"key|token|secret|passw|credential|auth|cookie|(?<![a-z])(pat|pass)$", re.IGNORECASE)
# These only look like the names of credentials. Their values are ordinary words, which masking would garble.
_NO_CREDENTIAL = re.compile(
    r"^.*(method|type|mode|realm|(auth|token|redirect|callback).?ur[il])$|keycloak|author(?!i[sz])|jira.?project.?key",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
_TRANSPORTS = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
# A server inherits enough to find programs, files and the network. It gets keys only through its "env".
_INHERITED = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|DISPLAY|WAYLAND_DISPLAY|DOCKER_HOST"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|(?i:(https?|all|no)_proxy)"
)


def inherited(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _INHERITED.fullmatch(name)}


@dataclass(frozen=True, slots=True)
class ServerConfig:
    name: str
    transport: str  # stdio, http or sse
    command: str = ""
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    cwd: str = ""
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    oauth: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)  # defaults for its login
    secrets: tuple[str, ...] = field(default=(), repr=False)  # longest first
    problem: str = ""  # why it cannot start, though the file is valid; the other servers still start

    def masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[masked]")
        return text


def load_servers(files: Sequence[str], env: Mapping[str, str], workspace: str) -> list[ServerConfig]:
    """Read the enabled servers. A later file overrides a server of the same name. Blocks, and may raise Refused."""
    entries = {name: (file, entry) for file in files for name, entry in _entries(file, workspace).items()}
    of_editor = json.loads(env.get(EDITOR_SERVERS) or "{}")
    entries |= {name: ("the editor's settings", entry) for name, entry in of_editor.items()}
    servers = []
    for name, (file, entry) in entries.items():
        try:
            if not isinstance(entry, dict):
                raise ValueError('it must be an object with a "command" or a "url"')
            disabled, enabled = (str(entry.get(key)).strip().lower() for key in ("disabled", "enabled"))
            if disabled != "true" and enabled != "false":
                servers.append(_server(name, entry, env, workspace))
        except ValueError as error:
            raise Refused(f"Correct the MCP server {name[:100]!r} in {file}: {error}.") from None
    if len(servers) > MAX_SERVERS:
        raise Refused(f"The MCP files name {len(servers)} servers. Disable some: the limit is {MAX_SERVERS}.")
    return servers


def _read(file: str) -> bytes:
    if not os.path.isfile(file):
        raise ValueError("there is no such file")
    with open(file, "rb") as opened:
        if len(data := opened.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes")
    return data


def _entries(file: str, workspace: str) -> dict[str, Any]:
    try:
        if not isinstance(top := parse_json(_read(file)), dict) or (shared := servers_in(top)) is None:
            raise ValueError('it has no "mcpServers"')
        projects = top["projects"] if isinstance(top.get("projects"), dict) else {}  # as in ~/.claude.json
        project = projects.get(workspace) or projects.get(os.path.realpath(workspace))
        project = project if isinstance(project, dict) else {}
        if not isinstance(local := project.get("mcpServers") or {}, dict):
            raise ValueError('"mcpServers" is not an object')
    except (OSError, ValueError, RecursionError) as error:
        raise Refused(
            f"Cannot use the MCP file {file}: {error}. Give --mcp-config JSON "
            'such as {"mcpServers": {"time": {"command": "mcp-server-time"}}}.'
        ) from None
    off = project.get("disabledMcpServers")
    return {name: entry for name, entry in (shared | local).items() if not (isinstance(off, list) and name in off)}


class _Values:
    """One server's fields, with their variables filled in."""

    def __init__(self, entry: dict[str, Any], env: Mapping[str, str], workspace: str) -> None:
        self.entry, self.env, self.workspace = entry, env, workspace
        self.used: dict[str, str] = {}
        self.unset: set[str] = set()
        self.inputs: set[str] = set()
        self.left_to_server: set[str] = set()
        self.builtin = {
            "workspaceFolder": workspace,
            "workspaceFolderBasename": os.path.basename(workspace),
            "CLAUDE_PROJECT_DIR": workspace,
            "pathSeparator": "/",
            "/": "/",
        } | ({"userHome": env["HOME"]} if "HOME" in env else {})

    def expand(self, value: object, what: str) -> str:
        if not isinstance(value, str | int | float):
            raise ValueError(f"{what} must be text")
        self.inputs.update(_INPUT.findall(str(value)))
        text = _VARIABLE.sub(self._fill, value) if isinstance(value, str) else json.dumps(value)
        if "\0" in text:
            raise ValueError(f"{what} holds a NUL character")
        return text

    def _fill(self, match: re.Match[str]) -> str:
        prefix, name, default = match.groups()
        if not prefix and name in self.builtin:
            return self.builtin[name]
        if not prefix and default is None and name in self.left_to_server:
            return match[0]
        if default is not None and not self.env.get(name):
            return default
        if name not in self.env:
            self.unset.add(name)
            return match[0]
        self.used[name] = self.env[name]
        return self.env[name]

    def text(self, key: str) -> str:
        return self.expand(self.entry.get(key) or "", f'"{key}"').strip()

    def path(self, key: str) -> str:
        text = self.text(key)
        return self.env.get("HOME", "~") + text[1:] if f"{text}/".startswith("~/") else text

    def table(self, key: str) -> dict[str, str]:
        if not isinstance(table := self.entry.get(key) or {}, dict):
            raise ValueError(f'"{key}" must be an object of names and values')
        return {k.strip(): self.expand(v, f'"{k[:100]}" in "{key}"') for k, v in table.items() if v is not None}


def _server(name: str, entry: dict[str, Any], env: Mapping[str, str], workspace: str) -> ServerConfig:
    if not name.strip() or len(name) > 128 or not name.isprintable():
        raise ValueError("its name must be 1 to 128 printable characters")
    values = _Values(entry, env, workspace)
    kind = re.sub(r"[-_]", "", values.text("type").lower())
    if kind and kind not in _TRANSPORTS:
        return ServerConfig(
            name, "unknown", problem=f'Its type "{kind[:40]}" is not supported. Use stdio, http or sse.'
        )
    transport = _TRANSPORTS.get(kind, None if entry.get("url") else "stdio")
    fields = _local(values) if transport == "stdio" else _remote(values, transport)
    named = [*fields.get("env", {}).items(), *fields.get("headers", {}).items(), *values.used.items()]
    if values.unset:
        unset = ", ".join(sorted(values.unset))
        fields["problem"] = f"It needs {unset}, which is not set. Export it, and start the agent with --restart."
    if values.inputs:
        fields["problem"] = (
            f"It needs {', '.join(sorted(values.inputs))[:200]}, which only VS Code can fill in. "
            "Write ${env:NAME} in its place, export NAME, and start the agent with --restart."
        )
    return ServerConfig(name, secrets=_secrets(named, fields.get("url", ""), fields.get("args", ())), **fields)


def _local(values: _Values) -> dict[str, Any]:
    if not (command := values.path("command")):
        raise ValueError('it needs a "command", or a "url" with the type http or sse')
    if not isinstance(args := values.entry.get("args") or [], list):
        raise ValueError('"args" must be a list, with one item for each argument')
    env = values.table("env")
    if any(not name or "=" in name or "\0" in name for name in env):
        raise ValueError('a name in "env" is empty, or holds "=" or NUL')
    if (file := values.path("envFile")) and not (values.unset or values.inputs):
        env = _env_file(os.path.join(values.workspace, file)) | env
    cwd = values.path("cwd")
    # Such servers as mcp-remote fill these in themselves, which keeps the value off the command line.
    values.left_to_server = env.keys() - values.env.keys()
    filled = tuple(values.expand(arg, 'each of "args"') for arg in args)
    return {"transport": "stdio", "command": command, "args": filled, "env": env, "cwd": cwd}


def _env_file(file: str) -> dict[str, str]:
    try:
        lines = _read(file).decode("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise ValueError(f'cannot read its "envFile" {file}: {error}') from None
    env = {}
    for number, line in enumerate(lines, 1):
        if match := _ASSIGNMENT.fullmatch(line):
            env[match[1]] = match[2] or match[3] or match[4] or ""
        elif line.strip() and not line.lstrip().startswith("#"):
            raise ValueError(f"line {number} of {file} is not NAME=VALUE")
    return env


def _remote(values: _Values, transport: str | None) -> dict[str, Any]:
    url = values.text("url")
    headers = {name: value.strip() for name, value in values.table("headers").items()}
    is_filled = not (values.unset or values.inputs)
    parts = urlsplit(url if is_filled else "")
    if is_filled and (parts.scheme not in ("http", "https") or not parts.hostname):
        raise ValueError('it needs a "url" that starts with http:// or https:// and names a host')
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}\n{value}"):
            raise ValueError(f"the header {name[:100]!r} must be one line of ASCII")
    transport = transport or ("sse" if parts.path.rstrip("/").endswith("/sse") else "http")
    given = values.entry.get("oauth")
    oauth = {
        key: values.expand(
            " ".join(map(str, value)) if isinstance(value, list) else value, f'"{key}" in "oauth"'
        ).strip()
        for key, value in (given.items() if isinstance(given, dict) else ())
        if key in ("clientId", "callbackPort", "scopes") and value
    }
    return {"transport": transport, "url": url, "headers": headers, "oauth": oauth}


def _secrets(named: list[tuple[str, str]], url: str, args: tuple[str, ...]) -> tuple[str, ...]:
    named = [*named, *parse_qsl(url.partition("?")[2])]
    for arg, following in zip(args, (*args[1:], ""), strict=False):
        if arg.startswith("-"):
            flag, _, value = arg.partition("=")
            named.append((flag, value or ("" if following.startswith("-") else following)))
    # Neither a path to a key nor the word before a token ("Bearer") is a secret.
    found = [
        re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
        for name, value in named
        if _CREDENTIAL.search(_NO_CREDENTIAL.sub("", name)) and not os.path.exists(value) and "${" not in value
    ]
    found += _URL_PASSWORD.findall(" ".join([url, *args, *(value for _, value in named)]))
    return tuple(sorted(set(filter(is_secret, found)), key=lambda value: (-len(value), value)))
