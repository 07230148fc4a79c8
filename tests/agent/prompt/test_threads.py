"""Instructions and kinds as a running thread meets them."""

import subprocess

from deep_worker.log.entries import Notice, Result
from tests.agent.prompt.test_in_daemon import put
from tests.fakes.model_server import Say


def read(path):
    return Say(calls=[("read_file", {"file_path": path})])


def sent(model):
    return str(model.requests[-1].body)


def commit_all(world):
    for words in ("init -q", "add -A", "-c user.name=A -c user.email=a@example.com commit -qm Start"):
        subprocess.run(["git", *words.split()], cwd=world.workspace, env=world.env, check=True)


async def test_a_subfolders_instructions_come_once_and_outlive_a_restart_and_a_summary(world, model, rig):
    put(world.workspace / ".git/HEAD", "")
    put(world.workspace / "AGENTS.md", "FOR-ROOT")
    lib = put(world.workspace / "lib/pkg/AGENTS.md", "FOR-PKG").parents[1]
    put(lib / "pkg/app.py", "x = 1\n")
    put(lib / "web/CLAUDE.md", "FOR-WEB")
    put(world.workspace / ".claude/rules/py.md", "---\npaths: lib/**/*.py\n---\nFOR-PYTHON")
    await rig.start(dir=str(lib))
    model.queue(read("pkg/app.py"), read("pkg/app.py"), "Done.")
    row = await rig.turn("Go")
    first, second, third = (request.body["messages"] for request in model.requests)
    assert "FOR-ROOT" in model.requests[0].system and "FOR-P" not in str(model.requests[0].body)
    assert "FOR-PKG" in str(second) and third[: len(second)] == second and second[: len(first)] == first
    assert len({request.system for request in model.requests}) == 1

    for summarize in (False, True, True):
        agent = await rig.start()
        if summarize:
            async with agent.threads.open(row.id) as runner:
                await runner.summarize()
            await rig.turn("Say more", row.id)
            assert sent(model).count("FOR-PKG") == 1 and "was summarised" in sent(model)
        model.queue(read("pkg/app.py"), "Done.")
        await rig.turn("Again", row.id)
        assert [sent(model).count(word) for word in ("FOR-PKG", "FOR-PYTHON", "FOR-WEB")] == [1, 1, 0]
    model.queue(Say(calls=[("execute", {"command": "cd web && true"})]), "Done.")
    await rig.turn("Now there", row.id)
    assert sent(model).count("FOR-WEB") == 1


async def test_in_a_worktree_instructions_arrive_and_writing_an_import_asks(world, model, rig):
    put(world.workspace / "CLAUDE.md", "@docs/style.md @later.md")
    put(world.workspace / "docs/style.md", "STYLE")
    put(world.workspace / "pkg/app.py", "")
    commit_all(world)
    put(world.workspace / "pkg/CLAUDE.local.md", "UNCOMMITTED @notes.txt")
    await rig.start(worktree=True, skip_permissions=False, unattended=True)
    names = ("docs/style.md", "later.md", "pkg/notes.txt", "docs/other.md")
    model.queue(Say(calls=[("write_file", {"file_path": name, "content": "x"}) for name in names]))
    model.queue(read("pkg/app.py"), "Done.")
    row = await rig.turn("Go")
    statuses = [entry.status for entry in rig.entries(row.id) if isinstance(entry, Result)]
    assert statuses == ["denied", "denied", "denied", "ok", "ok"]
    assert "STYLE" in model.requests[0].system and sent(model).count("UNCOMMITTED") == 1


async def test_a_kinds_model_holds_within_its_provider_and_unknown_tools_warn(world, model, rig):
    kinds = {"checker": "model: small", "far": "model: openrouter:x/y", "lost": "model: inherit\ntools: codebase"}
    for name, fields in kinds.items():
        put(world.workspace / f".claude/agents/dev/{name}.md", f"---\ndescription: Checks\n{fields}\n---\nCheck.")
    for name in kinds:
        model.queue(Say(calls=[("task", {"description": "Look", "subagent_type": name})]), "Seen.")
    row = await rig.turn("Go")
    own, *others = (request.body["model"] for request in model.requests)
    assert others == ["small", *[own] * 5] and own != "small"
    said = "\n".join(entry.text for entry in rig.entries(row.id) if isinstance(entry, Notice))
    assert "kind lost has no tools" in said and "kind far uses its parent's model" in said and "checker" not in said
