from contextlib import ExitStack

import pytest

from tests.browser import CHROMIUM, Tab, chromium

_running, _ending = [], ExitStack()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """One browser serves all tests in a row that use it. It must end before any other test can run an event loop."""
    try:
        return (yield)
    finally:
        if not (nextitem and "browser" in nextitem.fixturenames):
            _running.clear()
            _ending.close()


@pytest.fixture
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("The dashboard is not tested in a browser: there is no `chromium` on the PATH.")
    if not _running:
        _running.append(_ending.enter_context(chromium(tmp_path_factory.mktemp("browser"))))
    return _running[0]


@pytest.fixture
def tab(browser, world):
    tab = Tab(browser, world)
    yield tab
    tab.context.close()
    assert not tab.faults
