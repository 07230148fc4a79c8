"""This module imports a Claude Code transcript. Its JSON lines form a tree, and one branch is the conversation."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deep_worker.errors import NotFound
from deep_worker.log.parts import Call, Part, Text
from deep_worker.transcripts.importing import Transcript, mapping, parse_json, read_text, string

_MESSAGES = ("user", "assistant")
_CHAIN = (*_MESSAGES, "system", "attachment", "progress")
# Claude Code stores a slash command, a `!command` and their output as user records, in these tags.
_COMMAND_TAG = re.compile(
    r"\s*<(command-(?:name|message|args)|bash-(?:input|stdout|stderr)|local-command-(?:stdout|stderr|caveat))>"
    r"(.*?)</\1>\s*",
    re.DOTALL,
)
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

    @property
    def is_command(self) -> bool:
        return self.role == "user" and any(_COMMAND_TAG.match(string(block.get("text"))) for block in self.blocks)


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
    branch = _branch(nodes, messages)
    on_branch = {node.uuid for node in branch}
    for position, node in enumerate(branch):
        if node.role == "user":
            used.add(node.uuid)
            answered = position + 1 < len(branch) and branch[position + 1].role == "assistant"
            _add_input(node, answered, transcript)
        elif group := replies.pop(node.reply_id, None):
            used.update(member.uuid for member in group)
            beside: dict[str, _Node] = {}  # results off the branch may come with words of the user
            for index, call in enumerate(_add_reply(group, transcript)):
                # Some gateways reuse call ids, so a result is the first one after its call.
                if found := next((pair for pair in results[call.id] if pair[0].line > group[0].line), None):
                    results[call.id].remove(found)
                    holder, block = found
                    used.add(holder.uuid)
                    if holder.uuid not in on_branch:
                        beside[holder.uuid] = holder
                    text = _text(_blocks(block.get("content")), transcript)
                    transcript.add_result(index, call, text, not block.get("is_error"), holder.stamp)
                else:
                    transcript.add_lost_result(index, call)
            for holder in beside.values():
                _add_input(holder, False, transcript)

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
        record = _as_typed(record)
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


def _as_typed(record: dict[str, Any]) -> dict[str, Any]:
    """Make a user record of what the user typed while the model worked, or of a command stored as a system record."""
    attachment = mapping(record.get("attachment"))
    if attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt":
        return record | {"type": "user", "message": {"content": attachment.get("prompt")}}
    if record.get("subtype") == "local_command" and _COMMAND_TAG.match(string(record.get("content"))):
        return record | {"type": "user", "message": {"content": record["content"]}}
    return record


def _why_not_a_message(record: dict[str, Any]) -> str:
    if record.get("isSidechain") or record.get("teamName"):
        return "sub-agent and team records"
    if record.get("type") not in _MESSAGES or record.get("isMeta") or record.get("isApiErrorMessage"):
        return "Claude Code's own records"
    return ""


def _branch(nodes: dict[str, _Node], messages: list[_Node]) -> list[_Node]:
    """Return the conversation: the messages from the root of the tree to its last leaf.

    A command may hang from any earlier record, so it never decides which leaf is the last.
    """

    def upwards(uuid: str, seen: set[str]) -> Iterator[_Node]:
        while uuid in nodes and uuid not in seen:
            seen.add(uuid)
            yield nodes[uuid]
            uuid = nodes[uuid].parent

    spoken = [node for node in messages if not node.is_command]
    seen: set[str] = set()
    followed = {ancestor.uuid for node in spoken for ancestor in upwards(node.parent, seen)}
    leaves = [node for node in spoken if node.uuid not in followed] or spoken
    if not leaves:
        return messages
    branch = [node for node in upwards(leaves[-1].uuid, set()) if node.role][::-1]
    kept, last = {node.uuid for node in branch}, max(node.line for node in branch)
    for node in messages:
        if node.is_command and node.uuid not in kept and node.line > branch[0].line:
            parent = next((ancestor for ancestor in upwards(node.parent, set()) if ancestor.role), None)
            if node.line > last or not parent or parent.uuid in kept:
                kept.add(node.uuid)
                branch.insert(next((at for at, it in enumerate(branch) if it.line > node.line), len(branch)), node)
    return branch


def _add_input(node: _Node, answered: bool, transcript: Transcript) -> None:
    """A command becomes a note that quotes it. If the model answered it, it is a request, and is given as typed."""
    text = _text([block for block in node.blocks if block.get("type") != "tool_result"], transcript)
    if node.is_command:
        tags = {name: content.strip() for name, content in _COMMAND_TAG.findall(text)}
        typed = f"{tags.get('command-name', '')} {tags.get('command-args', '')}".strip()
        typed = f"!{tags['bash-input']}" if "bash-input" in tags else typed
        if typed and answered:
            transcript.add_input(typed, node.stamp)
        elif typed:
            transcript.add_input(f"The user ran this in Claude Code: {typed}", node.stamp, "system")
        if output := "\n".join(tags[name] for name in tags if name.endswith(("stdout", "stderr"))).strip():
            transcript.add_input(f"The command printed:\n{output}", node.stamp, "system")
        text = _COMMAND_TAG.sub("\n", text).strip()
    transcript.add_input(text, node.stamp)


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
