"""The examples of docs/http.md, run as they are written."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from deep_worker.daemon.http.openapi import describe
from deep_worker.daemon.routes import public
from tests.fakes.model_server import Fail, Say
from tests.world import eventually

PAGE = (Path(__file__).parents[3] / "docs/http.md").read_text()
SOCKET, PORT, START, APPROVE, FOLLOW, JOB = re.findall(r"^```bash\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_page_lists_every_route():
    listed = re.findall(r"`(GET|POST) (/v1/\S+)`", PAGE.partition("\n## ")[0])
    paths = describe(public.routes)["paths"]
    assert {"".join(route) for route in listed} == {
        method.upper() + path.format(id="ID", name="NAME") for path in paths for method in paths[path]
    }


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
def test_the_examples(world, model):
    world.dw("reviewer", "--port", 0)
    env = world.env | {
        "HOME": os.path.relpath(world.user_home, world.workspace),  # short enough for a socket's address
        "DW_PORT": str(world.client.get("/v1/health")["port"]),
        "DW_TOKEN": (world.home.run / "token").read_text(),
    }
    shell = {"cwd": world.workspace, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def bash(script, code=0, **variables):
        done = subprocess.run(["bash", "-c", script], env=env | variables, timeout=60, **shell)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    for number, api in enumerate((SOCKET, PORT)):
        model.queue(Say(calls=[("execute", {"command": f"touch {number}"})]), "They pass.")
        id = bash(api + START + "echo $id").strip()
        world.until_status(id, "waiting")
        with subprocess.Popen(["bash", "-c", api + FOLLOW], env=env | {"id": id}, **shell) as follower:
            try:
                events = (json.loads(line[6:]) for line in follower.stdout if line.startswith("data: "))
                assert next(e for e in events if e["type"] == "live")["status"] == "waiting"
                shown, settled = map(json.loads, bash(api + APPROVE, id=id).splitlines())
                assert shown == {"tool": "execute", "arguments": {"command": f"touch {number}"}} and settled["approved"]
                assert next(e for e in events if e["type"] == "turn_end")["text"] == "They pass."
            finally:
                for process in psutil.Process(follower.pid).children():
                    process.kill()
                follower.kill()
        assert (world.workspace / str(number)).exists()

    # The job's own `sleep` is what lets the model go on, so it is sure to see a running turn, and loses no time.
    model.respond = lambda request: eventually((world.workspace / "slept").exists) and "Looks good."
    quick, commit = "sleep() { touch slept; }\n", 'a"b $(c)'
    model.queue(Say(calls=[("execute", {"command": "touch 2"})]))
    waiting = json.loads(bash("sleep() { :; }\n" + PORT + JOB, 3, COMMIT=commit))
    assert model.requests[-1].last_text == f"Review commit {commit}."
    bash(PORT + APPROVE, id=waiting["thread_id"])
    assert bash(quick + SOCKET + JOB, COMMIT=commit) == "Looks good.\n"
    assert len(model.requests) == 6

    model.queue(Fail(404, "The model is retired."))
    assert "retired" in bash(quick + SOCKET + JOB, 1, COMMIT="other")
    assert "Bearer TOKEN" in bash(PORT + JOB, 1, COMMIT="other", DW_TOKEN="wrong")
    world.client.shutdown()
    assert "curl: (7)" in bash(SOCKET + JOB, 1, COMMIT="other")
