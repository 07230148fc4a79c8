"""Commands through the real daemon: nobody is at them, they can be ended, and they keep secrets."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.fakes.model_server import Say
from tests.world import alive, eventually

GIT = "git init -q; git config user.name n; git config user.email n@example.com; git commit -q --allow-empty -m one"
SLEEP = "echo $$ > pid; exec sleep 20"
AS_ON_MACOS = """
import sys, psutil
from deep_worker.daemon.__main__ import main
psutil.Process.environ = lambda self: {}
sys.exit(main())
"""


def execute(command, **more):
    return Say(calls=[("execute", {"command": command, **more})])


def told(world, model, call, *flags, **options):
    """What the model is told last about the call."""
    model.queue(call)
    model.respond = lambda request: request.last_text
    return world.cli_json("run", *(flags or ["-sp"]), "go", **options)["text"]


@pytest.fixture
def person(world):
    """The variables of a user whose editor, pager and askpass wait for them."""
    (script := world.root / "dialog").write_text("#!/bin/sh\nsleep 20\n")
    script.chmod(0o755)
    return dict.fromkeys(("EDITOR", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "PAGER", "GIT_ASKPASS"), str(script))


def test_a_pager_only_prints_and_an_editor_or_a_credential_prompt_fails_at_once_with_the_remedy(world, model, person):
    assert told(world, model, execute("echo text | $PAGER", timeout=3), env=person) == "text"

    for command, background in [("commit --allow-empty", False), ("rebase -i --root", True)]:
        call = execute(f"{GIT}; git {command}", timeout=3, background=background)
        assert "git commit -m or --no-edit" in told(world, model, call, env=person)

    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        text = told(world, model, execute(f"git clone http://127.0.0.1:{server.server_port}/r", timeout=3), env=person)
        server.shutdown()
    assert "nobody can type here" in text


def test_a_key_that_comes_in_two_reads_is_masked_in_the_log_of_a_running_job(world, model):
    (world.workspace / "key").write_text(world.env["ANTHROPIC_API_KEY"])
    model.queue(execute("head -c 9 key; sleep 0.2; tail -c +10 key; echo ' end'; sleep 20", background=True))
    world.detach("go", "-sp")
    log = eventually(lambda: next((p for p in world.state.rglob("job-*.log") if "end" in p.read_text()), None))
    assert log.read_text() == "[masked key] end\n"


def start_as_on_macos(world):
    (script := world.root / "daemon.py").write_text(AS_ON_MACOS)
    world.patched_daemon(script)
    eventually(world.client.running)


def sleeper(world):
    path = world.workspace / "pid"
    pid = int(eventually(lambda: path.exists() and path.read_text()))
    path.unlink()  # for the next one
    return pid


def test_recovery_a_time_out_and_a_stop_end_a_command_whose_environment_is_hidden(world, model):
    model.queue(execute(SLEEP))
    id, pid = world.detach("go", "-sp"), sleeper(world)
    world.kill_daemon()
    start_as_on_macos(world)
    world.until_status(id, "completed")
    assert not alive(pid)

    told(world, model, execute(SLEEP, timeout=0.4))
    assert not alive(sleeper(world))

    model.queue(execute(SLEEP, background=True))
    world.detach("go", "-sp")
    pid = sleeper(world)
    world.dw("--stop", "default")
    assert not alive(pid)


@pytest.fixture
def bubblewrap():
    if subprocess.run("bwrap --unshare-all --ro-bind / / true", shell=True, capture_output=True).returncode:
        pytest.skip("no working bubblewrap")


def test_the_sandbox_hides_the_secret_files_of_the_workspace(world, model, bubblewrap):
    for name in (".env", ".env.local", "prod.env", ".env.example"):
        (world.workspace / name).write_text(f"{name}\n")
    command = "exec 2>/dev/null; mv .env moved; ln .env linked; cat .env* prod.env moved linked; true"
    assert told(world, model, execute(command), "--sandbox") == ".env.example"


def test_the_sandbox_keeps_what_steers_later_work(world, model, bubblewrap):
    kept = ["AGENTS.md", ".claude/settings.json", ".envrc", ".github/workflows/ci.yml", "mine.py", "servers.json"]
    for name in (*kept, "app.py"):
        (path := world.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"mcpServers": {}}' if name.endswith("json") else 'def tool():\n    """Do."""\n')
    change = f"for f in {' '.join(kept)} app.py; do (echo >> $f || mv $f moved) && echo $f; done"
    call = execute(f"exec 2>/dev/null; mv .github moved && echo moved; {change}")
    said = told(world, model, call, "--sandbox", "--tools", "mine:tool", "--mcp-config", "servers.json")
    assert said == "app.py\n[deep-worker] Changed files: app.py (modified), moved (added)."
