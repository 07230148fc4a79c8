"""`dwcli run` on a terminal learns of approvals, and of their answers, from the stream alone."""

import pytest

from dwcli.plain.ask import parse_answer
from tests.fakes.model_server import Say
from tests.terminal import CTRL_D, Terminal
from tests.world import BIN

# This is the real dwcli, except that it also writes each request that it makes to a file.
RECORDING_DWCLI = """
import sys
from deep_worker.client.transport import Client
from dwcli.main import main

send, record = Client._send, open(sys.argv.pop(1), "w", buffering=1)
Client._send = lambda self, method, path, body: print(method, path, file=record) or send(self, method, path, body)
sys.exit(main())
"""


@pytest.fixture
def screen(world, model):
    """A run that has reached the prompt of its only approval."""
    model.queue(Say(calls=[("execute", {"command": "touch made"})]), "All done.")
    argv = [BIN / "python", "-c", RECORDING_DWCLI, world.root / "requests", "run", "go"]
    terminal = Terminal(argv, world.env, world.workspace, forks=world.forks)
    terminal.see("Approve?")
    yield terminal
    terminal.close()


def requests_after_following(world):
    send, _version_check, follow, *later = (world.root / "requests").read_text().splitlines()
    assert send.endswith("/send") and "/events?" in follow
    return later


def test_the_only_request_for_an_approval_is_its_answer_which_names_the_agent(world, screen):
    (approval,) = world.client.get("/v1/approvals")
    screen.enter("y")
    assert screen.exit_code() == 0 and (world.workspace / "made").exists()
    assert requests_after_following(world) == [f"POST /v1/approvals/{approval['id']}?agent=default"]


@pytest.mark.parametrize(("command", "exit_code"), [("approve", 0), ("interrupt", 130)])
def test_the_prompt_goes_without_a_request_when_another_client_settles_it(world, screen, command, exit_code):
    world.cli(command, world.client.get("/v1/approvals")[0]["thread_id"])
    assert screen.exit_code() == exit_code and "Approve?" not in screen.text
    assert requests_after_following(world) == []


def test_the_prompt_returns_after_the_daemon_crashes(world, screen):
    world.kill_daemon()
    screen.see("The daemon went away")
    screen.see_last("n REASON]")
    screen.enter("y")
    assert screen.exit_code() == 0 and (world.workspace / "made").exists()


def test_ctrl_d_leaves_the_approval_pending(world, screen):
    screen.press(CTRL_D)
    assert screen.exit_code() == 3 and screen.text.count("Approval needed") == 1
    assert f"dwcli approve {world.client.get('/v1/approvals')[0]['id']}" in screen.text


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (" Y\n", {"approve": True}),
        ("yes", {"approve": True}),
        ("n", {"approve": False, "text": ""}),
        ("No, use git", {"approve": False, "text": "use git"}),
        ("yes but not there", None),
        ("now what", None),
        ("", None),
    ],
)
def test_only_a_bare_yes_approves(line, verdict):
    assert parse_answer({"question": False}, line) == verdict


@pytest.mark.parametrize("last_line_ends", [True, False])
def test_a_pasted_answer_arrives_whole_and_leaves_nothing_for_the_shell(world, model, terminal, last_line_ends):
    model.queue(Say(calls=[("ask_user", {"question": "Which steps?"})]), "All done.")
    screen = terminal("run", "go")
    screen.see("Your answer:")
    screen.press("first\r\rmake clean" + "\r" * last_line_ends)
    if not last_line_ends:
        screen.see("make clean")
        screen.enter("")
    assert screen.exit_code() == 0 and model.requests[-1].last_text == "first\n\nmake clean"
