"""Prompts, memory and skills, through the real commands and daemon."""

from tests.fakes.model_server import Say


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_an_agent_is_briefed_loads_a_skill_and_remembers(world, model):
    skill = put(world.root / "extra/pdf/SKILL.md", "---\nname: pdf\ndescription: Fill forms\n---\nSKILL-BODY")
    put(skill.with_name("fields.txt"), "FIELD-LIST")
    broken = put(world.workspace / ".claude/skills/bad/SKILL.md", "---\ndescription: [oops\n---\n")
    put(world.workspace / "CLAUDE.md", "FOR-CLAUDE")
    memory = world.state / "ann/AGENTS.md"
    started = world.dw("ann", "--skills", world.root / "extra", "--system-prompt", "PER-AGENT")
    assert started.stderr.count(str(broken)) == 1

    def run(*args):
        return world.cli_json("run", "--agent", "ann", *args, "Go")["thread_id"], model.requests[-1].system

    calls = [
        ("read_file", {"file_path": str(skill)}),
        ("grep", {"path": str(skill.parent), "pattern": "FIELD"}),
        ("write_file", {"file_path": str(memory), "content": "LIKES-TEA\n"}),
        ("edit_file", {"file_path": str(memory), "old_string": "TEA", "new_string": "MATE"}),
        ("read_file", {"file_path": str(memory.with_name("session_metadata.json"))}),
    ]
    model.queue(Say(calls=calls))
    thread, first = run()
    assert all(part in first for part in ("FOR-CLAUDE", "PER-AGENT", "pdf: Fill forms", str(skill), str(memory)))
    body, found, _, _, refused = (m["text"] for m in model.requests[-1].messages if m["role"] == "tool")
    assert "SKILL-BODY" in body and "SKILL-BODY" not in first and "FIELD-LIST" in found and "closed" in refused
    assert memory.stat().st_mode & 0o777 == 0o600

    before = model.requests[-1].body["messages"]
    run("--thread", thread)
    assert model.requests[-1].body["messages"][: len(before)] == before

    _, later = run("--system-prompt", "PER-THREAD")
    assert "LIKES-MATE" in later and "PER-THREAD" in later and "PER-AGENT" not in later

    put(world.workspace / "AGENTS.md", "FOR-HERE")
    _, renewed = run("--thread", thread)
    assert "FOR-HERE" in renewed and "PER-AGENT" in renewed and "FOR-CLAUDE" in renewed


async def test_a_kind_gives_a_child_its_role_and_only_its_tools(world, model, rig):
    kind = "---\ndescription: Reviews\ntools: Read, Grep\n---\nBE-STRICT"
    put(world.workspace / ".claude/agents/reviewer.md", kind)
    model.queue(Say(calls=[("task", {"description": "Look", "subagent_type": "reviewer"})]))
    await rig.turn("Go")
    parent, child, _ = model.requests
    assert "reviewer: Reviews" in str(parent.body["tools"]) and "BE-STRICT" not in parent.system
    assert "BE-STRICT" in child.system and "final reply is all that" in child.system
    assert sorted(child.tool_names) == ["grep", "read_file"]
