"""No file is written before the model has seen the instructions for it."""

import time

from deep_worker.agent.prompt import instructions, touched
from tests.agent.test_commands import write
from tests.fakes.model_server import Say


def put(path, content):
    return ("write_file", {"file_path": path, "content": content})


async def test_a_first_write_waits_for_its_instructions_and_so_does_what_follows_it(rig, world, model):
    top = world.workspace
    write(top, "api/AGENTS.md", "USE TABS")
    write(top, "shut/AGENTS.md", "UNSEEN")
    write(top, ".claude/rules/sql.md", "---\npaths: ['*.sql']\n---\nUPPER CASE")
    old, remove = write(top, "old.py", "x"), ("execute", {"command": "rm old.py"})
    await rig.start(skip_permissions=True, deny=["Edit(shut/**)"])
    first = [put("plain.txt", "x"), put("shut/a", "x"), put("api/new/a.py", "blind"), put("q.sql", "blind"), remove]
    model.queue(Say(calls=first), "I see.")
    row = await rig.turn("go")
    assert (top / "plain.txt").exists() and old.exists()
    assert not (top / "api/new").exists() and not (top / "q.sql").exists()
    sent = str(model.requests[1].body)
    assert sent.count("USE TABS") == sent.count("UPPER CASE") == 1 and "UNSEEN" not in sent

    model.queue(Say(calls=[put("api/new/a.py", "tabs"), put("q.sql", "SELECT"), remove]), "Done.")
    await rig.turn("again", row.id)
    assert ((top / "api/new/a.py").read_text(), (top / "q.sql").read_text()) == ("tabs", "SELECT")
    assert not old.exists() and str(model.requests[-1].body).count("USE TABS") == 1


async def test_nobody_is_asked_to_approve_a_write_that_is_held_back(rig, world, model):
    write(world.workspace, "api/CLAUDE.md", "USE TABS")
    await rig.start(ask=["write_file"])
    model.queue(Say(calls=[put("a\0b", "x"), put("api/a.py", "blind")]), "I see.")
    assert (await rig.turn("go")).status == "completed" and "USE TABS" in str(model.requests[1].body)


async def test_a_bare_folder_costs_no_thread_and_gains_instructions_at_once(rig, world, model, monkeypatch):
    looks, look = [], touched.Touched.instructions
    monkeypatch.setattr(touched.Touched, "instructions", lambda *given: looks.append(given) or look(*given))
    monkeypatch.setattr(instructions, "_LONGEST_TICK", -1)  # as if the folder had last changed long ago
    write(world.workspace, "api/a.py", "x")
    await rig.start(skip_permissions=True)
    model.queue(Say(calls=[("read_file", {"file_path": "api/a.py"})]), "Read.")
    row = await rig.turn("go")
    assert not looks
    time.sleep(0.02)  # past a tick of the file system's clock
    write(world.workspace, "api/AGENTS.md", "USE TABS")
    model.queue(Say(calls=[put("api/b.py", "blind")]), "I see.")
    await rig.turn("again", row.id)
    assert "USE TABS" in str(model.requests[-1].body) and not (world.workspace / "api/b.py").exists()
