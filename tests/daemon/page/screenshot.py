"""Draws docs/dashboard.png: the real daemon in Chromium, with a scripted model and made-up spend for past days."""

import random
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.store import spend
from tests.browser import CHROMIUM, Tab, chromium
from tests.fakes.model_server import FakeModel, Say
from tests.screenshot import SOURCE, TEST
from tests.world import World, eventually

REPORT = """Two of the **14 dependencies** need a look:

| Package | Ours | Latest | Risk |
|---|---|---|---|
| `payments-sdk` | 3.2 | 4.0 | Refunds take cents now |
| `thumbs` | 1.8 | 1.9 | None |

1. Upgrade `thumbs` today.
2. Pin the other until refunds have a test:

```toml
payments-sdk = ">=3.2,<4"
```"""
# The picture names a project's folder, in place of the temporary one.
RENAME = """([old, shown]) => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(old, shown);
}"""
DAILY_USD = {"docs": 0.5, "ops": 0.7, "reviewer": 1.3, "shop": 1.9}


def todos(*statuses):
    names = ["Find where totals go negative", "Keep totals at zero or above", "Run the checks"]
    return "write_todos", {"todos": [{"content": n, "status": s} for n, s in zip(names, statuses, strict=True)]}


def work(world):
    """Set four agents to work, and return the thread that waits for an approval."""

    def turn(agent, task, status, *replies):
        asked = len(world.model.requests) + len(replies)
        world.model.queue(*replies)
        thread_id = world.client.post(f"/v1/agents/{agent}/messages", {"text": task})["thread_id"]
        eventually(lambda: len(world.model.requests) == asked)
        world.until_status(thread_id, status)
        return thread_id

    (world.workspace / "cart.py").write_text(SOURCE)
    (world.workspace / "check_cart.py").write_text(TEST)
    world.env["DEEP_WORKER_MODEL"] = "scripted"
    world.model.models, world.model.tell_window = ["scripted"], True
    for agent in DAILY_USD:
        world.dw(agent)
    world.cli("schedule", "add", "--agent", "ops", "--every", "2h", "Check the error log")
    world.cli(
        "schedule", "add", "--agent", "reviewer", "--cron", "0 9 1 1 *", "--timezone", "UTC", "Audit the licences"
    )

    turn("docs", "Write the release notes for 2.4", "completed", Say("They are in NEWS.md.", cost=0.31))
    turn("ops", "Which dependencies are out of date?", "completed", Say(REPORT, cost=0.42))
    turn("ops", "Find out why the nightly backup is slow", "running", Say("Reading the backup's log now.", pings=True))
    read = Say(calls=[("read_file", {"file_path": "cart.py"})], cost=0.87)
    turn("reviewer", "Review the checkout branch", "running", read, Say("The branch has three commits.", pings=True))
    edit = {"file_path": "cart.py", "old_string": "sum(prices) - discount"}
    return turn(
        "shop",
        "A big voucher makes the total negative. Fix it.",
        "waiting",
        Say(calls=[todos("in_progress", "pending", "pending"), ("read_file", {"file_path": "cart.py"})], cost=0.21),
        Say(calls=[("task", {"description": "List the callers of total()"})], cost=0.18),
        Say("Only the checkout calls it.", cost=0.12),
        Say(
            "`total` subtracts the discount **with no floor**, so a large voucher pays the customer.",
            thinking="A voucher of 8 on a cart of 5 gives -3.",
            calls=[("edit_file", edit | {"new_string": "max(sum(prices) - discount, 0)"})],
            cost=0.46,
        ),
        Say(
            calls=[todos("completed", "completed", "in_progress"), ("execute", {"command": "python check_cart.py"})],
            cost=0.27,
        ),
    )


def invent_past_spend(world):
    dice = random.Random(4)
    for agent, usual in DAILY_USD.items():
        charges = []
        for days_ago in range(1, 14):
            usd = usual * dice.uniform(0.4, 1.5) * (0.3 if days_ago % 7 in (4, 5) else 1)
            usage = Usage(int(usd * 900_000), int(usd * 20_000), int(usd * 760_000))
            charges.append(Charge("example", "scripted", usage, usd, time=time.time() - days_ago * 86400))
        with closing(sqlite3.connect(world.home.agent(agent).database)) as db, db:
            spend.record(db, "0" * 12, charges)


@contextmanager
def scene():
    """The browser, the world, and the thread that waits."""
    model = FakeModel().start()
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), model)
        try:
            waiting = work(world)
            invent_past_spend(world)
            with chromium(world.user_home) as browser:
                yield browser, world, waiting
        finally:
            world.close()
            model.stop()


def main():
    if not CHROMIUM:
        raise SystemExit("The dashboard's picture needs `chromium` on the PATH.")
    target = Path(__file__).parents[3] / "docs/dashboard.png"
    with scene() as (browser, world, _):
        tab = Tab(browser, world, viewport={"width": 1320, "height": 830}, device_scale_factor=1.4)
        page = tab.sign_in()
        page.get_by_role("article").get_by_text("A big voucher").wait_for()
        page.get_by_role("button", name="Approve", disabled=False).wait_for()
        page.evaluate(RENAME, [str(world.workspace), "/home/me/shop"])
        page.screenshot(path=target)
        assert str(world.root) not in page.inner_text("body"), "The page was drawn again meanwhile. Run this once more."
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
