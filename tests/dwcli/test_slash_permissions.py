"""`/permissions`, `/plan` and the wider "always", typed into the real client."""

from tests.dwcli.test_slash import do
from tests.fakes.model_server import Say


def test_rules_and_plan_mode_in_the_chat(world, model, terminal):
    screen = terminal("--plan", "--deny", "execute(mkdir *)")
    do(screen, "/permissions", "Plan mode is on", "deny   execute(mkdir *)")
    do(screen, "/permissions allow execute(a && b)", "not one simple command")
    do(screen, "/permissions Remove 'execute(mkdir *)'", "There are no rules")
    do(screen, "/permissions remove ls", "Neither the agent")

    model.queue(Say(calls=[("propose_plan", {"plan": "Make folders."})]), "Ready.")
    do(screen, "go", "Make folders.", "Yes, carry out this plan")
    do(screen, "y", "Completed")
    model.queue(*(Say(calls=[("execute", {"command": f"mkdir {name}"})]) for name in "ab"), "Made both.")
    do(screen, "go on", "always allow execute(mkdir *)")
    do(screen, "s", "Made both.", "Completed")
    assert (world.workspace / "b").is_dir()
    do(
        screen,
        "/permissions deny write_file(x)",
        "execute(mkdir *)  (the agent, in this workspace)",
        "deny   write_file",
    )

    do(screen, "/plan", "/plan off ends it")
    model.queue(Say(calls=[("execute", {"command": "mkdir c"})]), "Refused.")
    do(screen, "more", "Refused.")
    assert not (world.workspace / "c").exists()
    do(screen, "/plan off", "Plan mode is off")
