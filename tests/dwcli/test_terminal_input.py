import re
import threading

from tests.fakes.model_server import Say
from tests.terminal import CTRL_C, CTRL_D, DOWN, ESC, UP
from tests.world import eventually


def command(text):
    return ("execute", {"command": text})


def test_pastes_editing_completion_and_history(world, model, terminal):
    world.dw("scout")
    (world.workspace / "Notes.txt").touch()
    model.respond = lambda request: Say(f"Answer {request.number}.")
    screen = terminal(env={"NO_COLOR": "1"})
    screen.see("ready ·")

    big = "/exit\n" + "x" * 10_000 + "\n" + "/help\tme 日本語 and some more words here\n" * 27_000 + "end"
    assert len(big.encode()) > 1_000_000
    screen.paste(big)
    screen.see("[Paste 1: 27003 lines")
    assert not model.requests
    model.window = 50_000
    screen.press("\r")
    screen.see("too large for the model")
    screen.see("Completed")
    id = world.cli_json("list")[0]["thread_id"]
    assert [message["content"] for message in world.history(id) if message["role"] == "user"] == [big]
    assert any(big in path.read_text(errors="replace") for path in world.state.rglob("*.txt"))

    screen.press("one\\\rtwo\x1b\rsee @no")
    screen.see("Notes.txt")
    screen.press("\t")
    screen.see("see @Notes.txt")
    screen.press("\r\r")
    screen.see("> one\n  two\n  see @Notes.txt")
    eventually(lambda: "one\ntwo\nsee @Notes.txt" in model.requests[-1].last_text)

    screen.enter("/config set apiKeys.exa made-up-exa-key-123")
    screen.see("apiKeys.exa = ")
    screen.press(UP)
    screen.see("❯ one")
    screen.resize(20, 30)
    screen.press(CTRL_C + CTRL_D)
    assert screen.exit_code() == 0
    history = world.home.run / "input-history"
    assert history.stat().st_mode & 0o777 == 0o600 and "+see @Notes.txt" in history.read_text()
    assert "made-up-exa" not in history.read_text() + screen.text
    assert not re.search(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]", screen.raw)


def test_approvals_reconnection_and_escape(world, model, terminal):
    world.dw("scout")
    hold = threading.Event()
    model.queue(Say("Three files.", calls=[command(f"touch {name}") for name in "abc"], hold=hold))
    model.queue(Say("Going on and on for ever", pings=True), Say("Going on and on for ever", pings=True))
    screen = terminal()
    screen.see("ready ·")
    screen.enter("go")
    screen.see("Three")
    screen.press("y")  # the start of a message, which the approval overtakes
    screen.see("❯ y")
    hold.set()
    screen.see("Approve?")
    screen.press("\r")
    screen.see("for the next step: y")
    assert not (world.workspace / "a").exists()

    screen.press("y")
    screen.see("❯ y  Yes")
    world.cli("deny", world.cli_json("approvals")[0]["id"])
    screen.see("command: touch b")
    screen.press("\r")
    screen.see("already answered elsewhere")
    screen.enter("n not that one")
    screen.see("command: touch c")

    world.kill_daemon()
    screen.see("The daemon went away")
    screen.see("waiting for you")
    screen.press(DOWN + DOWN)
    screen.see("❯ a  Always")
    screen.press("\r")
    screen.see("Going on")
    assert [path.name for path in world.workspace.iterdir()] == ["c"]
    assert "not that one" in model.requests[1].raw.decode() and screen.text.count("command: touch c") == 1

    screen.press(ESC)
    screen.see("Interrupted")
    assert screen.text.count("Going on") == 1
