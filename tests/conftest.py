import gc

import pytest

from tests.fakes.model_server import FakeModel
from tests.forking import ForkServer
from tests.inprocess import Rig
from tests.world import World

_LONGEST = {"test_chaos.py", "test_claude_code.py", "test_launchers.py", "test_soak.py"}


def pytest_configure(config):
    gc.disable()  # until the tests are collected, which makes little garbage
    config.addinivalue_line("markers", "cold_start: `world` starts every command and daemon anew, and forks none")


def pytest_collection_modifyitems(items):
    """Each worker starts on a quarter of the list. Long tests open a quarter, so that none is left for the end.

    The tests in a browser come in a row, since they then share one.
    """
    longest = [item for item in items if item.path.name in _LONGEST]
    others = [item for item in items if item.path.name not in _LONGEST]
    others.sort(key=lambda item: "browser" not in item.fixturenames)
    middle = len(items) // 2
    items[:] = others[:middle] + longest + others[middle:]


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests are never garbage, and each full collection would walk them all
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="session")
def forks():
    server = ForkServer()
    yield server
    server.close()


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
