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


def test_a_new_thread_keeps_the_folder_and_the_rules_of_the_launch(world, model, terminal):
    (other := world.root / "other").mkdir()
    screen = terminal("--dir", str(other), "--deny", "write_file(a)", "--deny", "write_file(b)")
    do(screen, "/permissions remove write_file(b)", "Removed")
    do(screen, "/new", "New thread.")
    model.queue(Say(calls=[("write_file", {"file_path": name, "content": ""}) for name in "ab"]), "Written.")
    do(screen, "go", "Written.", "Completed")
    assert [path.name for folder in (other, world.workspace) for path in folder.iterdir()] == ["b"]
    assert (other / "b").exists()
    do(screen, "/fork", "Forked")
    here = {"cwd": str(world.workspace), "env": world.env, "flags": {}, "thread": "main"}
    assert world.client.post("/internal/agents/default/open", here)["dir"] == str(world.workspace)
