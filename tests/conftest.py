import fcntl
import gc
import sys

import pytest

from tests.fakes.model_server import FakeModel
from tests.forking import Forks, ForkServer
from tests.inprocess import Rig
from tests.unflushed import skip_fdatasync, skip_fsync
from tests.world import World

_LONGEST = {  # and the quarter that each opens
    "test_over_ssh": 1, "test_bench": 1,
    "test_chaos": 2, "test_launchers": 2, "test_soak": 2,
    "test_claude_code": 3, "test_container": 3, "test_guard": 3, "test_walk_throughs": 3,
}  # fmt: skip
_FORK_SERVER = pytest.StashKey()


def pytest_configure(config):
    gc.disable()  # until the tests are collected, which makes little garbage
    config.addinivalue_line("markers", "cold_start: `world` starts every command and daemon anew, and forks none")
    skip_fsync()
    skip_fdatasync()


def pytest_configure_node(node):
    """All workers share one fork server, which does its imports while they collect."""
    node.workerinput["forks"] = _fork_server(node.config).address


def _fork_server(config):
    if _FORK_SERVER not in config.stash:
        config.stash[_FORK_SERVER] = server = ForkServer()
        config.add_cleanup(server.close)
    return config.stash[_FORK_SERVER]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """In a fresh clone, one worker rewrites a file's assertions, and the others wait for its bytecode."""
    path = collector.path
    if not isinstance(collector, pytest.Module) or any(path.parent.glob(f"__pycache__/{path.stem}.*-pytest-*")):
        return (yield)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_modifyitems(items):
    """Each worker starts on a quarter of the list. Long tests open a quarter, so that none is left for the end.

    The tests in a browser come in a row, since they then share one.
    """
    openings, others, ordered = [[], [], [], []], [], []
    for item in items:
        place = 0 if "browser" in item.fixturenames else _LONGEST.get(item.path.stem)
        (others if place is None else openings[place]).append(item)
    for place, opening in enumerate(openings):
        quarter = (len(items) - len(ordered)) // (len(openings) - place)  # as xdist deals them
        room = max(quarter - len(opening), 0)
        ordered += opening + others[:room]
        del others[:room]
    items[:] = ordered + others


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests are never garbage, and each full collection would walk them all
    gc.set_threshold(20_000)
    gc.enable()
    # Hypothesis would parse every loaded module of ours for constants to try. That takes seconds in each worker, and
    # makes a seeded test's examples depend on which tests ran before it.
    if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
        providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def forks(pytestconfig):
    worker = getattr(pytestconfig, "workerinput", None)
    return Forks(worker["forks"]) if worker else _fork_server(pytestconfig)


@pytest.fixture
def model():
    fake = FakeModel()
    fake.start()
    yield fake
    fake.stop()


@pytest.fixture
def world(request, tmp_path, model):
    """The real commands and daemon under a temporary HOME. A request that the fake refused fails the test."""
    cold = request.node.get_closest_marker("cold_start")
    world = World(tmp_path, model, None if cold else request.getfixturevalue("forks"))
    yield world
    world.close()
    assert not model.refused
    if world.home.daemon_log.exists():
        assert "Traceback" not in world.home.daemon_log.read_text()


@pytest.fixture
async def rig(world):
    rig = Rig(world)
    yield rig
    await rig.close()
