"""`/name`, `!command`, `/init` and `/copy` in the real client."""

import base64

from dwcli.interactive.shell import is_shell
from tests.agent.test_commands import write
from tests.dwcli.test_slash import KEY, do, inputs
from tests.terminal import CTRL_C


def test_shell_lines_are_told_from_messages():
    assert all(map(is_shell, ["!ls", "! git status ", "!./run\n"]))
    assert not any(map(is_shell, ["!", "! ", " !ls", "!!! urgent", "![a](b.png)", "!a\nrm b", "no!"]))


def test_the_chat_and_run_use_the_users_own_commands(world, model, terminal):
    write(world.workspace, ".claude/commands/greet.md", "---\ndescription: says \x1b[2Jhello\n---\nGreet $0 warmly.")
    screen = terminal(env={"EXA_API_KEY": KEY})
    do(screen, "!echo $EXA_API_KEY", KEY)
    do(screen, "!echo wal''rus; exit 3", "walrus", "Exit code 3.")
    do(screen, "!echo be''gun; sleep 60", "begun")
    screen.press(CTRL_C)
    screen.see("Interrupted.")
    assert not model.requests
    model.queue("Hello, **Ann**.")
    do(screen, "/greet Ann", "Hello, Ann.")
    told = "\n".join(inputs(model.requests[0]))
    assert "1\twalrus" in told and "exit code was 3" in told and told.endswith("Greet Ann warmly.")
    assert KEY not in told
    do(screen, "/copy", "Asked the terminal")
    assert f"\x1b]52;c;{base64.b64encode(b'Hello, **Ann**.').decode()}\a" in screen.raw
    do(screen, "/help", "YOUR COMMANDS", "/greet")
    do(screen, "/gret", "Did you mean /greet?")
    screen.press("/gre")
    screen._until(lambda: screen.text.count("hello") > 1, "no completion")

    world.cli("run", "/greet Bo", input="a $0 log\n")
    assert model.requests[-1].last_text == "Greet Bo warmly.\n\n<stdin>\na $0 log\n</stdin>"
    world.cli("run", "-", input="/greet Cy")
    assert model.requests[-1].last_text == "/greet Cy"
    refused = world.cli("schedule", "add", "--agent", "default", "--every", "1d", "/gret Di", code=2)
    assert "Did you mean /greet?" in refused.stderr
