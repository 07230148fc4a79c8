"""Markdown in a real Chromium, parsed by the real daemon."""

import re

import pytest
from playwright.sync_api import expect

from deep_worker.daemon.routes.markdown import MAX_TEXTS
from deep_worker.errors import DeepWorkerError
from tests.transcripts.test_prose import random_texts

CASES = {
    "a *b* ~~c~~ `<d>` f(*args, **kwargs) g(**kwargs)": (
        "<p>a <em>b</em> <del>c</del> <code>&lt;d&gt;</code> f(*args, **kwargs) g(**kwargs)</p>"
    ),
    "# T\n3. a\n   - b": '<h2>T</h2><ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li></ol>',
    "a|b\n-:|-\n1|x\\|y": (
        '<div class="scrolls"><table><thead><tr><th style="text-align: right;">a</th><th>b</th></tr></thead>'
        '<tbody><tr><td style="text-align: right;">1</td><td>x|y</td></tr></tbody></table></div>'
    ),
    "> " * 40 + "deep": f'<p class="unformatted">{"&gt; " * 40}deep</p>',
}
SET_UP = """async () => {
    const [{ markdown }, { h, patch }] = await Promise.all([import("/web/markdown.js"), import("/web/dom.js")]);
    const stage = h(".prose.stage", { style: { position: "fixed", inset: 0, "z-index": 99, overflow: "auto" } });
    document.body.append(stage);
    window.show = (...texts) => patch(stage, texts.map(markdown));
}"""
# The status is on show for a moment only, which a busy machine may miss.
NOTE_STATUS = """stage => new MutationObserver(() => {
    for (const status of stage.querySelectorAll("[role=status]")) stage.dataset.said = status.textContent;
}).observe(stage, { childList: true, subtree: true })"""
STREAM = """async text => {
    const frames = [];
    for (let end = 8; end <= text.length; end++) {
        show(text.slice(0, end));
        await new Promise((wake) => setTimeout(wake, 4));
        frames.push(document.querySelector(".stage").textContent);
    }
    return frames;
}"""


def test_the_route_keeps_to_its_limits(world):
    world.client.ensure_daemon()
    trees = world.client.post("/internal/markdown", {"texts": ["*a*", "a" * 500_001, ""]})["trees"]
    assert trees == [[["p", {}, ["em", {}, "a"]]], None, []]
    for texts, problem in (([""] * (MAX_TEXTS + 1), "at most"), (["a" * 400_000] * 3, "Send fewer")):
        with pytest.raises(DeepWorkerError, match=problem):
            world.client.post("/internal/markdown", {"texts": texts})


def test_replies_are_formatted_copied_streamed_and_readable_without_the_daemon(tab, world):
    world.client.ensure_daemon()
    page = tab.sign_in()
    page.evaluate(SET_UP)
    stage = page.locator(".stage")

    def requests():
        return sum(url.endswith("/internal/markdown") for url in tab.requests)

    texts = [*CASES, *random_texts(20), *map(str, range(MAX_TEXTS))]
    page.evaluate("texts => show(...texts)", texts)
    expect(stage.locator(".awaited")).to_have_count(0)
    drawn = stage.locator("markdown-text").evaluate_all("nodes => nodes.map(node => node.innerHTML)")
    assert [html.replace(' dir="auto"', "") for html in drawn[: len(CASES)]] == list(CASES.values())
    links = stage.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert links and all(re.match("https?://", link) for link in links)
    assert not stage.locator("b, img").count() and requests() == 2

    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => show(text)", "    if a:\n        b")
    stage.evaluate(NOTE_STATUS)
    stage.get_by_role("button", name="Copy the code").click()
    expect(stage).to_have_attribute("data-said", "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "if a:\n    b"

    page.evaluate("text => show(text)", "**Bold**")
    expect(stage.locator("strong")).to_have_text("Bold")
    before = requests()
    words = " and then some more words" * 3
    frames = page.evaluate(STREAM, f"**Bold**{words}")
    assert [frame.rstrip() for frame in frames] == [f"Bold{words[:end]}".rstrip() for end in range(len(words) + 1)]
    assert requests() - before < len(frames) / 2

    tab.expected.append("ERR_")
    page.route("**/internal/markdown", lambda route: route.abort())
    page.evaluate("text => show(text)", "*Still*\n    readable")
    expect(stage.locator(".unformatted:not(.awaited)")).to_have_text("*Still* readable")
    page.unroute("**/internal/markdown")
    expect(stage.locator("em")).to_have_text("Still")
