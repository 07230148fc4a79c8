"""`notify test` sends a message to each address of `--notify-url`, and says which ones took it."""

from __future__ import annotations

import asyncio
import os
from contextlib import aclosing, suppress

from deep_worker import net
from deep_worker.cli.flags import Parser
from deep_worker.cli.output import out, print_json
from deep_worker.config import notify_urls
from deep_worker.config.file import Config
from deep_worker.config.paths import AgentDir, Home, unknown_agent
from deep_worker.config.settings import Settings
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.notify import addresses, ntfy
from deep_worker.notify.message import Message, Undelivered
from deep_worker.store import metadata, schedules

_TEST = Message("deep-worker: test", "Notifications reach this address.")
_BUTTON_TEST = Message(_TEST.title, "Its buttons can post here.", quiet=True)
_NO_BUTTONS = (
    "Messages arrive, but Approve and Deny will fail, since a button carries no login. "
    "On the server, run: ntfy access everyone TOPIC write-only"
)


def notify_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("action", choices=("test",))
    parser.add_argument("urls", nargs="*", default=[], metavar="URL", help="default: every address that is set")
    parser.add_argument("--agent", metavar="A", help="try only this agent's addresses")
    args = parser.parse(argv)
    home = Home()
    config = Config() if args.urls else Config.load(home)  # the last good settings would hide a mistake in an address
    config.saved_urls = notify_urls.load(home)
    try:
        urls = list(map(notify_urls.parse, args.urls)) or _in_use(home, config, args.agent)
    except ValueError as fault:
        raise Refused(f"URL: {fault}.") from None
    if not urls:
        example = f"ntfys://ntfy.sh/{notify_urls.new_topic()}"
        raise Refused(f"No address is set. Add one, as with: dwcli config set {notify_urls.CONFIG_KEY} {example}")
    errors = net.run_blocking(_try_all(Settings({"notify_url": urls}, {}, config)))
    if args.format == "json":
        print_json([{"address": name, "ok": not error, "error": error} for name, error in errors.items()])
    else:
        for name, error in errors.items():
            out(f"{name}: {f'Failed. {error}' if error else 'Sent.'}")
    return int(any(errors.values()))


def _in_use(home: Home, config: Config, agent: str | None) -> list[str]:
    everyones, dirs = list(Settings(config=config).notify_url), home.agents(with_memory_only=True)
    if agent is None:
        return everyones + [url for dir in dirs for url in _of_agent(dir, [])]
    if not (dir := next((dir for dir in dirs if dir.name == agent), None)):
        raise unknown_agent(agent, [dir.name for dir in dirs])
    return _of_agent(dir, everyones)


def _of_agent(dir: AgentDir, otherwise: list[str]) -> list[str]:
    saved = metadata.load(dir)
    urls = list((saved and saved.flags.get("notify_url")) or otherwise)
    with suppress(DeepWorkerError):  # `dwcli schedule list` reports a damaged file
        urls += [url for schedule in schedules.load(dir) for url in schedule.flags.get("notify_url") or ()]
    return urls


async def _try_all(settings: Settings) -> dict[str, str | None]:
    names = addresses.names(settings)
    return dict(zip(names, await asyncio.gather(*(_try(settings, name) for name in names)), strict=True))


async def _try(settings: Settings, name: str) -> str | None:
    """Return what went wrong, if anything did. A topic must also let us read it, and let a button post to it."""
    try:
        url = addresses.find(settings, name) or ""
        await addresses.send(url, _TEST, os.environ)
        if topic := notify_urls.topic_of(url):
            async with addresses.one_try(url), aclosing(ntfy.posts(topic, "all", os.environ, follow=False)) as posts:
                await anext(posts, None)
                if topic.authorization:
                    try:
                        await ntfy.publish(topic._replace(authorization=""), _BUTTON_TEST, os.environ)
                    except Undelivered:
                        return _NO_BUTTONS
    except Undelivered as error:
        return str(error)
    return None
