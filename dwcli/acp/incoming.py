"""What the editor sends, in the form that the daemon takes."""

from __future__ import annotations

import json
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from deep_worker.client.mentions import mentions
from deep_worker.client.routes import FilesBody
from deep_worker.client.transport import Json
from deep_worker.errors import Refused


def message(blocks: list[Any]) -> tuple[str, FilesBody]:
    """Return the user's words, and what is attached. An attachment's content never passes for the user's words."""
    text, after_name = "", False
    named: list[str] = []
    contents: list[tuple[str, str, str]] = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            text += " " * (after_name and block.text[:1].isalnum()) + block.text
            named += mentions(block.text)
            after_name = False
            continue
        match block:
            case schema.ImageContentBlock():
                name = f"image {len(contents) + 1}"
                contents.append((name, _locate(block.uri or "")[1], block.data))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                name, path = _locate(resource.uri)
                contents.append((name, path, b64encode(resource.text.encode(errors="replace")).decode()))
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                name, path = _locate(blob.uri)
                contents.append((name, path, blob.blob))
            case schema.ResourceContentBlock():
                name, path = _locate(block.uri)
                named += [path] if path else []
            case _:
                raise Refused("Audio cannot be attached, so nothing was sent. Send text, images or files.")
        text += " " * bool(text[-1:].strip()) + f"[{name}]"
        after_name = True
    files = FilesBody(paths=[], mentions=named, folder="")
    if contents:
        files["contents"] = contents
    return text, files


def _locate(uri: str) -> tuple[str, str]:
    """Return a resource's name, which keeps a range such as #L3:9, and its path if it is a file on this machine."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return uri[:500], ""
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or "\0" in (path := unquote(parts.path)):
        return uri[:500], ""
    return path + f"#{parts.fragment}" * bool(parts.fragment), path


def servers(given: list[Any]) -> str:
    """Write the editor's MCP servers as the `mcpServers` of a file would be, or return "" if there are none."""
    entries: Json = {}
    for server in given:
        match server:
            case schema.McpServerStdio():
                env = {each.name: each.value for each in server.env}
                entries[server.name] = {"type": "stdio", "command": server.command, "args": server.args, "env": env}
            case schema.HttpMcpServer() | schema.SseMcpServer():
                headers = {each.name: each.value for each in server.headers}
                entries[server.name] = {"type": server.type, "url": server.url, "headers": headers}
            case _:
                entries[server.name] = {"type": server.type}  # the thread reports it as not supported
    return json.dumps(entries, sort_keys=True) if entries else ""
