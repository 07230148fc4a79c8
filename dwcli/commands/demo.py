"""In `demo`, a scripted model fixes a bug, and its daemon is killed halfway. Everything but the model is real."""

from __future__ import annotations

import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import counted, note, one_line
from deep_worker.client.routes import CallerBody, RemoteAgent, RemoteDaemon, RemoteThread
from deep_worker.client.stream import follow
from deep_worker.client.transport import Client, Json
from deep_worker.config.paths import Home
from deep_worker.errors import DeepWorkerError
from deep_worker.store.history import history
from dwcli.plain.render import BOLD, DIM, RED, Renderer, describe_call, describe_end

_AGENT = "demo"
_TASK = "The tests fail. Find out why and fix it."
_FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}


def demo_command(parser: Parser, argv: list[str]) -> int:
    parser.read(argv)
    play()
    note("\nNext: `dwcli setup`, then `dwcli` in a folder of your own.")
    return 0


def play() -> None:
    view = Renderer(sys.stdout, sys.stdout)
    with _held_signals() as check, tempfile.TemporaryDirectory(prefix="deep-worker-demo-") as folder:
        view.line("Demo with a scripted model: its replies are written in advance.", BOLD)
        view.line("The daemon, tools, crash and recovery are real, in a temporary folder.", DIM)
        client = Client(Home(Path(folder, "state")))
        try:
            thread = _start(client, Path(folder))
            view.line(f"\n> {_TASK}", BOLD)
            _watch(thread, view, check)
        finally:
            if client.running():
                client.shutdown()
        check()
        _show_history(thread, view)


def _script() -> list[Json]:
    def step(text: str, tool: str, delay: float = 0.3, **arguments: str) -> Json:
        return {"text": text, "tool_calls": [{"name": tool, "arguments": arguments}], "delay": delay}

    tests = f"{shlex.quote(Path(sys.executable).name)} -B -m unittest"
    return [
        step("I'll run the tests first.", "execute", command=tests),
        step("The median of an even count is wrong. Let me read the code.", "read_file", file_path="stats.py"),
        step(
            "It takes the upper middle value, not the mean of the two.",
            "edit_file",
            file_path="stats.py",
            old_string="return ordered[middle]",
            new_string="return (ordered[middle] + ordered[~middle]) / 2",
        ),
        step("The edit is in. I'll run the tests again to be sure.", "execute", delay=1, command=tests),
        {"text": "Fixed: median() now averages the two middle values. Both tests pass.", "delay": 0.3},
    ]


def _start(client: Client, folder: Path) -> RemoteThread:
    project, script = folder / "project", folder / "script.json"
    project.mkdir()
    for name, text in _FILES.items():
        (project / name).write_text(text)
    script.write_text(json.dumps(_script()))
    caller = CallerBody(cwd=str(project), env={"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}, flags={})
    flags = {"provider": "scripted", "model": str(script), "skip_permissions": True, "memory_only": False}
    client.ensure_daemon()
    agent = RemoteAgent(client, _AGENT)
    agent.start(caller | {"flags": flags})
    return RemoteThread(client, _AGENT, agent.send(caller, "main", _TASK)["thread_id"])


def _watch(thread: RemoteThread, view: Renderer, check: Callable[[], None]) -> None:
    pid = RemoteDaemon(thread.client).health()["pid"]
    edited = killed = False
    words, exit_code = "", None
    with closing(follow(thread, after=0)) as events:
        for event in events:
            check()
            view.show(event)
            match event["type"]:
                case "result":
                    edited |= event["name"] == "edit_file"
                    exit_code = event["detail"].get("exit_code")
                case "text" if edited and not killed:
                    words += event["text"]
                    if killed := "is in." in words:
                        os.kill(pid, signal.SIGKILL)
                        view.line(f"✗ The demo kills its daemon in mid-reply: SIGKILL to pid {pid}.", RED)
                case "turn_end":
                    if event["status"] != "completed" or exit_code != 0:
                        raise DeepWorkerError(f"The demo's tests did not pass. {describe_end(event)}")
                    return


def _show_history(thread: RemoteThread, view: Renderer) -> None:
    messages = history(thread.client.home.agent(_AGENT), thread.id)["messages"]
    view.line(f"\nThe stored history, read with no daemon running: {counted(len(messages), 'message')}", BOLD)
    for message in messages:
        calls = [f"→ {describe_call(call)}" for call in message.get("tool_calls") or []]
        view.line(f"  {message['role']:10}{one_line(' '.join(calls) or message['content'], 66)}")


@contextmanager
def _held_signals() -> Iterator[Callable[[], None]]:
    """Delay Ctrl-C until the yielded function is called. During a daemon's start, it would leave the daemon behind."""
    caught: list[int] = []

    def check() -> None:
        if caught:
            raise KeyboardInterrupt

    def hold(number: int, frame: object) -> None:
        caught.append(number)
        if len(caught) > 2:  # the user insists
            raise KeyboardInterrupt

    before = {n: signal.signal(n, hold) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
