from tests.fakes.model_server import Say
from tests.world import eventually


def test_who_works_who_waits_and_the_spend(world, model):
    assert "No agents yet" in world.cli("agents").stderr
    assert not world.client.running()
    world.dw("builder")
    model.queue(Say(calls=[("execute", {"command": "touch \x1b[2Jfile"})], cost=0.25), Say("on and on", pings=True))
    waiting = world.detach("make a file", "--agent", "builder")
    world.until_status(waiting, "waiting")
    working = world.detach("think long")
    eventually(lambda: len(model.requests) == 2)

    builder, default = sorted(world.cli_json("agents"), key=lambda agent: agent["name"])
    assert (builder["state"], builder["cost_today_usd"], builder["cost_usd"]) == ("waiting", 0.25, 0.25)
    assert [approval["thread_id"] for approval in builder["approvals"]] == [waiting]
    assert (default["state"], default["cost_usd"], default["approvals"]) == ("working", 0, [])
    text = world.cli("agents").stdout
    [asked] = builder["approvals"]
    assert f"{asked['thread_id']}  waits for approval: execute touch file (approval {asked['id']})" in text
    assert f"{working}  running: think long" in text

    world.kill_daemon()
    text = world.cli("agents").stdout
    assert "builder  stopped  $0.25  $0.25" in text and f"{working}  cut short" in text
    assert not world.client.running()
