import pytest

from deep_worker.net import close_clients
from tests.fakes.model_server import FakeModel


@pytest.fixture
async def server():
    fake = FakeModel().start()
    yield fake
    await close_clients()
    fake.stop()
