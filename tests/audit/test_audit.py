"""`dwcli audit`, on what the real daemon has stored."""

import csv
import io
import json
import random
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from deep_worker.audit import spreadsheet
from deep_worker.config.settings import Settings
from deep_worker.safety.policy import Action, decide
from deep_worker.store import log
from tests.engine.test_user_hooks import hooks_file, says
from tests.fakes.model_server import Say
from tests.store.record_format import FORMATS
from tests.store.test_formats import restore
from tests.world import eventually


def shell(*commands, cost=0.01, **more):
    return Say(calls=[("execute", {"command": command, **more}) for command in commands], cost=cost)


def audit(world, *flags, **options):
    return [json.loads(line) for line in world.cli("audit", "--format", "jsonl", *flags, **options).stdout.splitlines()]


def brief(rows):
    """Each row that is no turn: what it was, what settled it, its outcome and its files."""
    return [
        (row["subject"], row["authority"], row["grounds"], row["outcome"], [f["path"] for f in row["files"] or ()])
        for row in rows
        if row["kind"] != "turn"
    ]


def test_a_thread_with_its_sub_agent_and_fork_is_listed_once(world, model):
    write = Say(calls=[("write_file", {"file_path": "=名.txt", "content": "late-made-up-key"})], cost=0.02)
    model.queue(shell("touch a && mkdir d", "ls", "rm a", "cp a b", "cp a c"), Say(calls=[("ls", {})], cost=0.04))
    model.queue(Say(calls=[("task", {"description": "write"})], cost=0.08), write)
    model.queue(Say("Written.", cost=0.16), Say("Done.", cost=0.32))
    rules = ["--allow", "execute(touch *)", "--allow", "execute(mkdir *)", "--allow", "execute(make *)"]
    id = world.detach("go", *rules, "--deny", "execute(rm *)", "--verify", "touch checked")
    world.until_status(id, "waiting")
    assert brief(audit(world))[-1] == ("cp a b", None, None, "waiting", [])
    world.cli("approve", id)
    eventually(lambda: (ask := world.thread(id)["approval"]) and ask["arguments"]["command"] == "cp a c")
    world.cli("deny", id)
    world.cli("wait", id)
    world.cli("undo", id)
    world.cli("redo", id)
    everything = ["=名.txt", "a", "b", "checked"]
    rows = audit(world)
    assert brief(rows) == [
        ("touch a && mkdir d", "rule", "execute(touch *), execute(mkdir *)", "ok", ["a"]),
        ("ls", "read-only", None, "ok", []),
        ("rm a", "rule", "execute(rm *)", "denied", []),
        ("cp a b", "person", "owner", "ok", ["b"]),
        ("cp a c", "person", "owner", "denied", []),
        ("write", "default", None, "ok", []),
        ("touch checked", "setting", "verify", "ok", ["checked"]),
        ("the changes after step 0", "person", "owner", "ok", everything),
        ("the changes after step 0", "person", "owner", "ok", everything),
        ("=名.txt", "default", None, "ok", ["=名.txt"]),
    ]
    assert {row["asked_by"] for row in rows} == {"owner"} and rows[-1]["parent_id"] == id
    assert [row["cost_usd"] for row in rows if row["cost_usd"]] == [0.01, 0.08, 0.36, 0.02, 0.16]

    fork = world.cli_json("fork", id)["thread_id"]
    assert audit(world) == rows
    model.queue(shell("echo x > forked"), Say("Done.", cost=0))
    world.cli("run", "-sp", "--no-verify", "--thread", fork, "more")
    world.dw("--shutdown")
    later = audit(world)[len(rows) :]
    assert brief(later) == [("echo x > forked", "mode", "skip-permissions", "ok", ["forked"])]
    assert audit(world, "--since", later[0]["time"])[0] == later[0] | {"cost_usd": 0}  # paid just before
    assert audit(world, "--since", "tomorrow") == []
    total = sum(row["cost_usd"] for row in world.cli_json("audit"))
    assert total == pytest.approx(world.cli_json("usage")["total"]["cost_usd"])
    assert "minutes or months" in world.cli("audit", "--since", "30m", code=2).stderr
    assert "is no date or age" in world.cli("audit", "--since", "", code=2).stderr

    key = {"EXA_API_KEY": "late-made-up-key"}  # it was no known key when the call was stored
    table = world.cli("audit", "--format", "csv", env=key).stdout
    cells = list(csv.DictReader(io.StringIO(table.removeprefix("\ufeff"))))
    written = next(row for row in cells if row["tool"] == "write_file")
    assert table[0] == "\ufeff" and list(written) == list(rows[0]) and "late-made" not in table
    assert (written["subject"], written["files"], written["cost_usd"]) == ("'=名.txt", "'=名.txt (added)", "0.02")
    text = world.cli("audit").stdout
    assert "asked by owner · denied by rule execute(rm *)" in text and text.endswith("Total: $0.64\n")

    with closing(sqlite3.connect(world.home.agent("default").database)) as db, db:
        for *_, seq, _, text in list(log.stored(db, "thread_id = ?", id)):
            change = "UPDATE entries SET data = ? WHERE thread_id = ? AND seq = ?"
            db.execute(change, (text.replace("rm a", "rm b"), id, seq))
    done = world.cli("audit", "--format", "json", code=1)
    assert f"Thread {id} is damaged" in done.stderr and not world.client.running()
    assert [row[0] for row in brief(json.loads(done.stdout))][:2] == ["write", "touch checked"]
    assert json.loads(done.stdout)[-2:] == later


def test_hooks_jobs_own_commands_and_a_crash(world, model):
    allow = says(permissionDecision="allow", updatedInput={"command": "touch rewritten"})
    hooks = hooks_file(world, "Bash", PreToolUse=f"grep -q forbidden && exit 2; {allow}")
    model.queue(shell("touch asked", "touch forbidden"), "Done.", shell("touch nobody"), "Done.")
    world.cli("run", "--hooks", *hooks, "go")
    world.cli("run", "--unattended", "go")
    job, endless = "until [ -e ../go ]; do sleep .05; done; touch late; exit 3", "touch half; sleep 600"
    model.queue(shell(job, background=True), "Waiting.", shell(endless), "Done.")
    id = world.detach("go", "--no-confirm-shell")
    eventually(lambda: world.thread(id)["code"] == "jobs")
    (world.root / "go").touch()
    eventually((world.workspace / "half").exists)
    assert brief(audit(world))[-1][3] == "running"
    world.kill_daemon()
    assert brief(audit(world))[-1] == (endless, "mode", "no-confirm-shell", "unknown", [])
    world.client.start_daemon()
    world.cli("wait", id)
    caller = {"cwd": str(world.workspace), "env": world.env, "flags": {}}
    ran = caller | {"thread": id, "command": "make\x1b[2J\nall", "output": "", "exit_code": 2}
    assert world.client.post("/internal/agents/default/ran", ran) == {}
    rows = audit(world)
    assert brief(rows) == [
        ("touch rewritten", "hook", "PreToolUse", "ok", ["rewritten"]),
        ("touch forbidden", "hook", "PreToolUse", "denied", []),
        ("touch nobody", "mode", "unattended", "denied", []),
        (job, "mode", "no-confirm-shell", "started", []),
        (job, None, None, "error", ["late"]),
        (endless, "mode", "no-confirm-shell", "unknown", ["half"]),
        (ran["command"], "person", "owner", "error", []),
    ]
    start, end = (row for row in rows if row["job"])
    assert (start["job"], start["ran_in"], end["exit_code"]) == (end["job"], "host", 3)
    assert r"shell make\x1b[2J\nall" in world.cli("audit").stdout


def test_set_up_commands_and_merges_are_listed_and_an_import_is_not(world, model):
    for words in ("init -q -b main", "-c user.name=t -c user.email=t@t.test commit -q --allow-empty -m first"):
        subprocess.run(["git", *words.split()], cwd=world.workspace, env=world.env, check=True)
    id = world.cli_json("run", "--worktree", "--setup", "exit 1", "go", code=1)["thread_id"]
    model.queue(shell("touch a"), "Done.")
    world.cli("run", "--thread", id, "--setup", "true", "--sandbox", "again")
    commit = world.cli_json("merge", id)["commit"]
    rows = audit(world)
    assert brief(rows) == [
        ("exit 1", "setting", "setup", "error", []),
        ("true", "setting", "setup", "ok", []),
        ("touch a", "confinement", "bubblewrap", "ok", ["a"]),
        (f"{commit} into main", "person", "owner", "ok", ["a"]),
    ]
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}
    lines = [
        {"type": "user", "uuid": "1", "parentUuid": None, "message": {"role": "user", "content": "build"}},
        {"type": "assistant", "uuid": "2", "parentUuid": "1", "message": {"role": "assistant", "content": [call]}},
    ]
    (path := world.root / "session.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert world.dw_json("other", "--import-claude", path, "--import-only")["messages"] == 3
    assert audit(world) == rows


def test_format_1_is_listed_with_no_guess(world):
    restore(world, FORMATS / "1")
    rows = audit(world, "--agent", "keeper")
    calls = [row for row in rows if row["kind"] == "call"]
    assert {row["asked_by"] for row in calls} == {"user"}
    assert {(row["authority"], row["grounds"], row["ran_in"]) for row in calls} == {(None, None, None)}
    assert calls[-1]["outcome"] == "waiting" and len({(row["time"], row["subject"]) for row in calls}) == len(calls)


@pytest.mark.parametrize(
    ("allow", "grounds"),
    [
        (["fetch_url"], "fetch_url"),
        (["fetch_url(domain:a.test)", "fetch_url(domain:b.test)"], "fetch_url(domain:b.test)"),
    ],
)
def test_the_rule_that_allows_a_part_is_named(allow, grounds):
    part = Action("fetch_url", "https://b.test/", "it fetches", rule_kind="url")
    decision = decide(Action("other", parts=[part]), Settings({"allow": allow}))
    assert (decision.verdict, decision.authority, decision.grounds) == ("allow", "rule", grounds)


def test_cells_stay_text():
    values = ["=1+1", " @SUM(A1)", "-x", "\uff1dA1", "12e345678901", "0012", "1" * 20, "3/4", "Mar-1", "9 pm", "TRUE"]
    for text in [*values, "'quoted", "#N/A", "50%", "$5"]:
        assert spreadsheet.as_text(text) == "'" + text
    for text in ["ls -l", "3f2a9c", "日本語\nקובץ", "may", ""]:
        assert spreadsheet.as_text(text) == text
    assert spreadsheet.as_text("a;=b\r\x1b") == r"a;'=b\r\x1b"

    chance = random.Random(19)
    for _ in range(300):
        pieces = chance.choices(["=", "+", ";", "\n", "\t", "\r", '"', " ", "1", "e", "x", "😀", "\0"], k=6)
        cell = spreadsheet.as_text("".join(pieces) * chance.choice([1, 1, 1, 1, 1, 1, 300, 6000]))
        assert not re.search(r'(^|[;\t\n])[ "]*[=+]', cell) and not re.fullmatch(r"\s*[\d.]+(e\+?\d+)?\s*", cell)
        assert len(cell.encode("utf-16-le")) <= 2 * 32_767 and cell.count("\n") <= 253
