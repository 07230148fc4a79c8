import re
from collections import Counter

import pytest

from deep_worker.daemon.routes.table import ROUTES
from deep_worker.errors import DeepWorkerError
from tests.world import eventually


def test_no_route_hides_another():
    """Of two handlers for one path, the later would never be called."""
    paths = Counter((route.method, re.sub(r"{\w+}", "{}", route.path)) for route in ROUTES)
    assert [path for path, count in paths.items() if count > 1] == []


def test_a_daemon_whose_routes_left_the_disk_says_so_and_can_still_be_stopped(world):
    gone = "import sys; sys.modules['deep_worker.daemon.routes.table'] = None\n"
    world.patched_daemon("-c", gone + "from deep_worker.daemon import __main__; __main__.main()")
    eventually(world.client.running)
    with pytest.raises(DeepWorkerError, match=r"cannot be loaded .* Run: deep-worker --shutdown"):
        world.client.get("/internal/schedules")
    world.dw("--shutdown")
    assert not world.client.running()
