"""Running one job on deep-worker or on pi, each under a temporary HOME and with its default settings."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PI_PACKAGES = ("node@22", "@earendil-works/pi-coding-agent")
MAX_APPROVALS = 50


class Attempt(NamedTuple):
    finished: bool  # the agent reported that the job is done
    answer: str
    steps: int
    tokens: int
    transcript: object


class DeepWorker:
    """The model's name is the only flag. The runner stands in for a user who approves every call."""

    def __init__(self, bin, model, env):
        self._bin, self._model, self._env = bin, model, env

    def attempt(self, task, folder, seconds):
        deadline = time.monotonic() + seconds
        id = self._json("run", "--detach", "--model", self._model, task, folder=folder)["thread_id"]
        try:
            for _ in range(MAX_APPROVALS):
                state = self._json("wait", id, folder=folder, seconds=deadline - time.monotonic())
                if not (approval := state["approval"]):
                    break
                reply = (
                    ("answer", approval["id"], "Use your judgement.")
                    if approval["question"]
                    else ("approve", approval["id"])
                )
                self._json(*reply, folder=folder)
            goes_on = state["status"] in ("running", "waiting")
        except subprocess.TimeoutExpired:
            goes_on = True
        if goes_on:  # it would work in the next job's folder
            state = self._json("interrupt", id, folder=folder)
        tokens = state["usage"]["input_tokens"] + state["usage"]["output_tokens"]
        transcript = self._json("history", id, folder=folder)["messages"]
        return Attempt(
            state["status"] == "completed", state["text"] or state["reason"], state["steps"], tokens, transcript
        )

    def close(self):
        subprocess.run([self._bin / "deep-worker", "--shutdown"], env=self._env, capture_output=True)

    def _json(self, *args, folder, seconds=120):
        done = _run([self._bin / "dwcli", *args, "--format", "json"], folder, self._env, seconds)
        if not done.stdout:
            raise RuntimeError(done.stderr.strip())
        return json.loads(done.stdout)


class Pi:
    """pi speaks OpenAI's chat format to the same server and model."""

    def __init__(self, install, model, base_url, key, env):
        bin = install / "node_modules/.bin"
        self._env = env | {
            "PATH": f"{bin}:{env['PATH']}",
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "PI_TELEMETRY": "0",
        }
        self._pi, folder = bin / "pi", Path(env["HOME"], ".pi/agent")
        if not self._pi.exists():
            _install_pi(install)
        provider = {
            "baseUrl": base_url,
            "api": "openai-completions",
            "apiKey": key or "none",
            "models": [{"id": model}],
        }
        provider["compat"] = {"supportsDeveloperRole": False, "supportsReasoningEffort": False}
        folder.mkdir(parents=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"judged": provider}}))
        (folder / "settings.json").write_text(json.dumps({"defaultProvider": "judged", "defaultModel": model}))

    def attempt(self, task, folder, seconds):
        try:
            done = _run([self._pi, "--mode", "json", "-p", task], folder, self._env, seconds)
            finished, output = done.returncode == 0, done.stdout
        except subprocess.TimeoutExpired as error:
            finished, output = False, (error.stdout or b"").decode(errors="replace")
        messages = []
        for line in output.split("\n"):
            with suppress(ValueError):
                if (event := json.loads(line)).get("type") == "message_end":
                    messages.append(event["message"])
        replies = [message for message in messages if message["role"] == "assistant"]
        answer = "".join(part.get("text", "") for part in replies[-1]["content"]) if replies else ""
        finished = finished and bool(replies) and replies[-1].get("stopReason") != "error"
        return Attempt(
            finished, answer, len(replies), sum(reply["usage"]["totalTokens"] for reply in replies), messages
        )

    def close(self):
        pass


def _install_pi(folder):
    if not shutil.which("npm"):
        raise RuntimeError(
            "pi is installed with npm, which is not on your PATH. Install Node.js, or pass --agent deep-worker."
        )
    folder.mkdir(parents=True, exist_ok=True)
    env = os.environ | {"PATH": f"{folder}/node_modules/.bin:{os.environ['PATH']}"}
    for package in PI_PACKAGES:  # Node comes first, since npm picks an old pi under an old Node
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, package], env=env, check=True)


def _run(argv, folder, env, seconds):
    return subprocess.run(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds
    )
