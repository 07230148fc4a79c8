import threading

import pytest

from tests.fakes.model_server import Say
from tests.terminal import CTRL_C, CTRL_D
from tests.world import eventually


def command(text):
    return Say(calls=[("execute", {"command": text})])


def test_run_streams_and_asks(world, model, terminal):
    hold = threading.Event()
    model.queue(command("touch one"), command("touch two"), command("touch three # \x1b]hidden\x07"))
    model.queue(Say("First half. Other half.\x1b]0;title\x07", hold=hold))
    screen = terminal("run", "go")
    screen.see("touch one)\nApprove?")
    screen.enter("y")
    screen.see("touch two)\nApprove?")
    screen.enter("n too risky")
    screen.see("command: touch three # \\x1b]hidden\\x07\n")
    world.cli("approve", world.cli_json("approvals")[0]["id"])
    screen.see("First half.")
    assert screen.text.count("Approve?") == 2  # the third was answered elsewhere, and cleared
    hold.set()
    assert screen.exit_code() == 0
    assert screen.text.count("First half. Other half.") == 1 and "\x1b]" not in screen.raw
    assert sorted(path.name for path in world.workspace.iterdir()) == ["one", "three"]
    assert "too risky" in model.requests[2].last_text


def test_ctrl_c_interrupts_a_run_and_hanging_up_does_not(world, model, terminal):
    hold = threading.Event()
    model.queue(Say("going on and on", pings=True), Say("going on and done", hold=hold))
    screen = terminal("run", "first")
    screen.see("going")
    screen.press(CTRL_C)
    assert screen.exit_code() == 130
    assert world.cli_json("list")[0]["status"] == "interrupted"

    screen = terminal("run", "second")
    screen.see("going")
    screen.close()
    hold.set()
    assert world.cli("wait", world.cli_json("list")[0]["thread_id"]).stdout == "going on and done\n"


@pytest.mark.cold_start
def test_attach_streams_steers_approves_and_detaches(world, model, terminal):
    world.dw("scout")
    hold, last = threading.Event(), threading.Event()
    model.queue(Say("Looking around now.", calls=[("execute", {"command": "touch made"})], hold=hold))
    model.queue(Say("Nearly there, all done.", hold=last))
    screen = terminal()
    screen.see("ready ·")
    screen.enter("make it")
    screen.see("Looking")
    screen.enter("be quick")
    screen.see("for the next step: be quick")
    id = world.cli_json("list")[0]["thread_id"]
    eventually(lambda: world.thread(id)["queued"])
    hold.set()
    screen.see("Approve?")
    screen.enter("y")
    screen.see("Nearly")
    assert "be quick" in model.requests[1].last_text and (world.workspace / "made").exists()
    screen.press(CTRL_D)
    assert screen.exit_code() == 0 and "agent goes on" in screen.text
    assert screen.text.count("Looking around now.") == screen.text.count("Nearly") == 1

    back = terminal("scout")
    back.see("Nearly")
    last.set()
    back.see("Completed")
    assert "> make it" in back.text and back.text.count("Nearly there, all done.") == 1
    back.enter("/exit")
    assert back.exit_code() == 0


def test_attach_picks_an_agent_sends_a_typed_path_interrupts_and_follows_other_clients(world, model, terminal):
    (world.workspace / "field notes.txt").write_text("The heron is grey.")
    world.dw("alpha")
    world.dw("beta")
    model.queue(Say("on and on", pings=True), command("touch made"))
    screen = terminal()
    screen.see("which agent?")
    screen.enter("beta")
    screen.see("ready ·")
    screen.enter("Read @field\\ notes.txt")
    screen.see("Attached: field notes.txt")
    screen.see("on a")
    assert "The heron is grey." in model.requests[0].last_text
    screen.press(CTRL_C)
    screen.see("Interrupted")
    screen.press(CTRL_D)
    assert screen.exit_code() == 0

    (thread,) = world.cli_json("list", "--agent", "beta")
    screen = terminal("resume", thread["thread_id"])
    screen.see("Approve?")
    world.cli("deny", thread["thread_id"])
    screen.see("Completed")
    screen.see_no("Approve?")
    world.dw("--shutdown")
    assert screen.exit_code() == 0 and "shut down" in screen.text
    assert not world.client.running()
