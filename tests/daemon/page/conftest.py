import pytest

from tests.browser import CHROMIUM, Tab, chromium


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Not for the session: asyncio tests can run again only once it has ended."""
    if not CHROMIUM:
        pytest.skip("The dashboard is not tested in a browser: there is no `chromium` on the PATH.")
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def tab(browser, world):
    tab = Tab(browser, world)
    yield tab
    tab.context.close()
    assert not tab.faults
