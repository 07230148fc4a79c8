"""A real headless Chromium, and a tab that records all that a page must never do."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.world import eventually

# The headless shell is the same engine without the browser's own interface, and so is cheaper to start.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium") or shutil.which("chromium-browser")
# Chromium would draw its own address bar in a renderer for each profile, which costs a second. It heeds only the last
# such list, so this one goes on with the entries of Playwright's that matter here.
_FEATURES_OFF = [
    "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "InitialWebUI", "WebUIReloadButton",
    "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess",
    "AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay", "MediaRouter",
    "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch",
]  # fmt: skip
_FLAGS = [
    f"--disable-features={','.join(_FEATURES_OFF)}", "--disable-software-rasterizer",
    "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
    "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream",
]  # fmt: skip
_REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', e => console.error('CSP: ' + e.violatedDirective))"
_GO = """hash => new Promise((done) => {
    const before = location.href;
    location.hash = hash;
    if (location.href === before) done();
    else addEventListener("hashchange", () => done(), { once: true });
})"""


@contextmanager
def chromium(home):
    """Playwright runs an event loop in this thread until the end, so no asyncio test can run meanwhile."""
    expect.set_options(timeout=30_000)
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS, env=env)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    """A tab in a fresh profile. `faults` has console errors, policy violations and requests to other origins."""

    def __init__(self, browser, world, **options):
        self._world = world
        self.origin = None
        self.faults, self.requests = [], []
        self.expected = []  # parts of the console errors that a test causes on purpose
        self.context = browser.new_context(**{"locale": "en-US", "reduced_motion": "reduce"} | options)
        self.context.add_init_script(_REPORT_VIOLATIONS)
        self.context.on("console", self._logged)
        self.context.on("weberror", lambda error: self.faults.append(error.error.stack))
        self.context.on("request", self._requested)
        self.page = self.context.new_page()

    def visit(self, link):
        self.origin = f"http://{urlsplit(link).netloc}"
        self.page.goto(link)

    def sign_in(self, place=None):
        self.visit(self._world.client.post("/internal/web-link")["url"])
        expect(self.page.get_by_role("heading", name="Recent threads")).to_be_visible()
        if place:
            self.go(place)
        return self.page

    def go(self, place):
        """Return once the page that was on show is gone, so that nothing in it is taken for part of the next."""
        self.page.evaluate(_GO, f"#/{place}")

    @contextmanager
    def delaying(self, pattern):
        """The daemon gets the next request that matches, but the page gets its answer only when the block ends."""
        held = []
        self.page.route(pattern, lambda route: held.append((route, route.fetch())), times=1)
        yield
        eventually(lambda: self.page.title() and held)  # handlers run only during a call of Playwright
        held[0][0].fulfill(response=held[0][1])

    def _logged(self, message):
        if message.type == "error" and not any(part in message.text for part in self.expected):
            self.faults.append(f"{message.text} ({message.location['url']})")

    def _requested(self, request):
        self.requests.append(request.url)
        if not request.url.startswith(f"{self.origin}/"):
            self.faults.append(f"A request to {request.url}")
