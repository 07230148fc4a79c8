import re
from collections import Counter

from deep_worker.daemon.routes.table import ROUTES


def test_no_route_hides_another():
    """Of two handlers for one path, the later would never be called."""
    paths = Counter((route.method, re.sub(r"{\w+}", "{}", route.path)) for route in ROUTES)
    assert [path for path, count in paths.items() if count > 1] == []
