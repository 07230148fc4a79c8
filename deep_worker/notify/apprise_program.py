"""The program that sends one message through Apprise. It reads JSON on stdin, and prints what went wrong.

In a process of its own, Apprise uses the agent's proxy, can be ended when it hangs, and adds nothing to the daemon's
memory or log.
"""

from __future__ import annotations

import json
import logging
import re
import sys

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, OverflowMode


def service(url: str) -> NotifyBase | None:
    """Return Apprise's sender for a URL, or None if it has none. Nothing is sent."""
    logging.getLogger("apprise").propagate = False  # its lines can hold parts of the URL
    asset = AppriseAsset(app_id="deep-worker", app_desc="deep-worker", interpret_emojis=False)
    found = Apprise.instantiate(url, asset)
    # Apprise reads more spellings as ntfy than we do, and those would escape the check of the topic.
    return None if found is None or found.service_name == "ntfy" else found


def inert(text: str) -> str:
    """Break the mentions and the links with a label that chat services find even in plain text."""
    text = re.sub(r"<(?=[!@#]|[\w+.-]+:)", "‹", text)
    return re.sub(r"@(?=\S)|\](?=[(:])", "\\g<0>\u200b", text)


def main() -> int:
    job = json.load(sys.stdin)
    if (sender := service(job["url"])) is None:
        print("Apprise cannot use this URL.")
        return 1
    if sender.overflow_mode == OverflowMode.UPSTREAM:  # the service would refuse a long text at every try
        sender.overflow_mode = OverflowMode.TRUNCATE
    result = Apprise(sender).notify(
        inert(job["body"]), job["title"], job["kind"], NotifyFormat.TEXT, log_level=logging.WARNING
    )
    print(*(line.message for line in result.logs()))
    return 0 if result else 1


if __name__ == "__main__":
    sys.exit(main())
