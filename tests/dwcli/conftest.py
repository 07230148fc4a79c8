import pytest

from tests.fakes.catalogue import FakeCatalogue
from tests.terminal import Terminal
from tests.world import BIN


@pytest.fixture
def catalogue():
    fake = FakeCatalogue()
    yield fake
    fake.stop()


@pytest.fixture
def terminal(world):
    """Opens `dwcli ARGS` in a pseudo-terminal."""
    opened = []

    def open_terminal(*args, env=None):
        opened.append(Terminal([BIN / "dwcli", *args], world.environment(env), world.workspace, forks=world.forks))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()
