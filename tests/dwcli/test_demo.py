import re

from deep_worker.client.transport import Client
from deep_worker.config.paths import Home
from tests.terminal import CTRL_C
from tests.world import alive, eventually

NO_MODEL = {"DEEP_WORKER_PROVIDER": None, "DEEP_WORKER_MODEL": None, "ANTHROPIC_API_KEY": None}


def test_bare_dwcli_with_no_model_and_no_terminal_plays_the_demo(world, model):
    done = world.cli(env=NO_MODEL | {"DEEP_WORKER_ENV": "test", "PATH": "/nowhere"})
    story = "scripted model.*FAILED.*edit_file.*SIGKILL.*Recovered.*OK.*Both tests pass.*stored history"
    assert re.search(story, done.stdout, re.DOTALL), done.stdout
    assert done.stdout.count("The edit is in.") == 1
    assert "dwcli config set apiKeys.anthropic" in done.stderr
    assert not model.requests and not world.state.exists()
    assert not list(world.root.glob("deep-worker-demo-*")) and not list(world.workspace.iterdir())


def test_the_demo_is_offered_and_cleans_up_on_ctrl_c(world, terminal):
    demo = terminal(env=NO_MODEL)
    demo.see("Watch the demo")
    demo.enter("demo")
    demo.see("→ execute")
    (state,) = world.root.glob("deep-worker-demo-*/state")
    pid = Client(Home(state)).get("/v1/health")["pid"]
    demo.press(CTRL_C)
    assert demo.exit_code() == 130
    eventually(lambda: not alive(pid))
    assert not state.parent.exists() and not world.state.exists()
