"""This module imports a Claude Code transcript. Its JSON lines form a tree, and one branch is the conversation."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deep_worker.errors import NotFound
from deep_worker.log.entries import Call, Part, Text
from deep_worker.transcripts.importing import Transcript, mapping, parse_json, read_text, string

_MESSAGES = ("user", "assistant")
_CHAIN = (*_MESSAGES, "system", "attachment", "progress")
_Block = dict[str, Any]


@dataclass(slots=True)
class _Node:
    uuid: str
    parent: str
    role: str  # empty for a record that links others in the tree but is not itself a message
    line: int
    reply_id: str
    model: str
    stamp: Any
    blocks: list[_Block]


def locate(source: str, env: Mapping[str, str]) -> Path:
    """Find the transcript that `source` names, either by its path or by its id."""
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path) or os.sep in source:
        return path
    projects = Path(os.path.expanduser(env.get("CLAUDE_CONFIG_DIR") or "~/.claude"), "projects")
    # Long project names are cut and hashed, so every folder is tried.
    found = list(projects.glob(f"*/{glob.escape(source.strip().lower().removesuffix('.jsonl'))}.jsonl"))
    if not found:
        raise NotFound(
            f"{source!r} is not a file, and no transcript under {projects} has that id. Give the whole id or the "
            "file's path. Claude Code deletes transcripts after 30 days by default."
        )
    return max(found, key=lambda path: path.stat().st_mtime)


def parse(path: Path) -> Transcript:
    transcript = Transcript()
    nodes = _read(path, transcript)
    messages = [node for node in nodes.values() if node.role]
    # Each block of a reply is its own record, and parallel results fork the tree, so look beyond the main branch.
    replies: defaultdict[str, list[_Node]] = defaultdict(list)
    results: defaultdict[str, list[tuple[_Node, _Block]]] = defaultdict(list)
    for node in messages:
        if node.role == "assistant":
            replies[node.reply_id].append(node)
        for block in node.blocks:
            if block.get("type") == "tool_result":
                results[string(block.get("tool_use_id"))].append((node, block))

    used: set[str] = set()
    for node in _branch(nodes, messages):
        if node.role == "user":
            used.add(node.uuid)
            own = [block for block in node.blocks if block.get("type") != "tool_result"]
            transcript.add_input(_text(own, transcript), node.stamp)
        elif group := replies.pop(node.reply_id, None):
            used.update(member.uuid for member in group)
            for index, call in enumerate(_add_reply(group, transcript)):
                # Some gateways reuse call ids, so a result is the first one after its call.
                if found := next((pair for pair in results[call.id] if pair[0].line > group[0].line), None):
                    results[call.id].remove(found)
                    holder, block = found
                    used.add(holder.uuid)
                    text = _text(_blocks(block.get("content")), transcript)
                    transcript.add_result(index, call, text, not block.get("is_error"), holder.stamp)
                else:
                    transcript.add_lost_result(index, call)

    transcript.skip("results without a call", sum(n.uuid in used for left in results.values() for n, _ in left))
    transcript.skip("records on other branches or before a compaction", len(messages) - len(used))
    transcript.skip("sub-agent transcripts", len(list((path.parent / path.stem).glob("subagents/**/agent-*.jsonl"))))
    return transcript.finish(path, "a Claude Code transcript (.jsonl)")


def _read(path: Path, transcript: Transcript) -> dict[str, _Node]:
    nodes: dict[str, _Node] = {}
    custom_title = ai_title = ""
    for number, line in enumerate(read_text(path).split("\n")):
        if not line.strip():
            continue
        try:
            record = mapping(parse_json(line))
        except ValueError:
            record = {}
        custom_title = string(record.get("customTitle")) or custom_title
        ai_title = string(record.get("aiTitle")) or ai_title
        kind, uuid = record.get("type"), string(record.get("uuid"))
        if not record or (kind in _MESSAGES and not uuid):
            transcript.skip("unreadable lines")
            continue
        if reason := _why_not_a_message(record):
            transcript.skip(reason, not (record.get("customTitle") or record.get("aiTitle")))
        if kind in _CHAIN and uuid:
            message = mapping(record.get("message"))
            # A repeated uuid keeps its first place. Following `logicalParentUuid` would repeat compacted messages.
            nodes[uuid] = _Node(
                uuid,
                string(record.get("parentUuid")),
                "" if reason else record["type"],
                nodes[uuid].line if uuid in nodes else number,
                string(message.get("id")) or uuid,
                string(message.get("model")),
                record.get("timestamp"),
                [] if reason else _blocks(message.get("content")),
            )
    transcript.title = custom_title or ai_title
    return nodes


def _why_not_a_message(record: dict[str, Any]) -> str:
    if record.get("isSidechain") or record.get("teamName"):
        return "sub-agent and team records"
    if record.get("type") not in _MESSAGES or record.get("isMeta") or record.get("isApiErrorMessage"):
        return "Claude Code's own records"
    return ""


def _branch(nodes: dict[str, _Node], messages: list[_Node]) -> list[_Node]:
    """Return the conversation: the messages from the root of the tree to its last leaf."""

    def upwards(uuid: str, seen: set[str]) -> Iterator[_Node]:
        while uuid in nodes and uuid not in seen:
            seen.add(uuid)
            yield nodes[uuid]
            uuid = nodes[uuid].parent

    seen: set[str] = set()
    followed = {ancestor.uuid for node in messages for ancestor in upwards(node.parent, seen)}
    leaves = [node for node in messages if node.uuid not in followed] or messages
    return [node for node in upwards(leaves[-1].uuid, set()) if node.role][::-1] if leaves else []


def _add_reply(group: list[_Node], transcript: Transcript) -> list[Call]:
    parts: list[Part] = []
    calls: dict[str, Call] = {}
    for block in (block for node in group for block in node.blocks):
        if block.get("type") == "tool_use":
            call = Call(string(block.get("id")), string(block.get("name")), mapping(block.get("input")))
            if calls.setdefault(call.id, call) is call:
                parts.append(call)
        elif (text := _text([block], transcript)).strip():
            parts.append(Text(f"\n\n{text}" if parts and isinstance(parts[-1], Text) else text))
    transcript.add_reply(parts, group[0].stamp, group[0].model)
    return list(calls.values())


def _blocks(content: Any) -> list[_Block]:
    if isinstance(content, list):
        return [mapping(block) for block in content]
    return [{"type": "text", "text": content}]


def _text(blocks: list[_Block], transcript: Transcript) -> str:
    texts = []
    for block in blocks:
        match block.get("type"):
            case "text":
                texts.append(string(block.get("text")))
            case "thinking" | "redacted_thinking":
                transcript.skip("thinking blocks")  # their signatures are valid only in the original request
            case "image" | "document" as kind:
                transcript.skip(f"{kind}s")
                texts.append(f"[The {kind} here was not imported.]")
            case _:
                transcript.skip("blocks of other types")
    return "\n\n".join(texts)
