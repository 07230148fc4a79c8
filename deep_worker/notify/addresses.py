"""Finding, checking and sending to the addresses of `--notify-url`."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from deep_worker.config import notify_urls
from deep_worker.config.file import Env
from deep_worker.config.notify_urls import name_of, topic_of
from deep_worker.config.paths import Home
from deep_worker.config.settings import Flags, Settings
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.notify import ntfy
from deep_worker.notify.message import Message, Undelivered
from deep_worker.safety import secrets

TIMEOUT_SECONDS = 30


def names(settings: Settings) -> list[str]:
    return list(dict.fromkeys(map(name_of, settings.notify_url)))


def find(settings: Settings, name: str) -> str | None:
    """Return the URL that a name stands for, or None if these settings do not send to it."""
    if not (url := next((url for url in settings.notify_url if name_of(url) == name), None)):
        return None
    if url == name and not (url := settings.config.saved_urls.get(name)):
        raise Undelivered(f"Its URL is no longer in the state folder's {notify_urls.FOLDER}. Pass --notify-url again.")
    return url


def check(urls: Iterable[str]) -> None:
    """Refuse a URL that no service takes. This imports Apprise, unless all are ntfy topics."""
    for url in urls:
        if url != name_of(url) and not topic_of(url):
            from deep_worker.notify.apprise_program import service

            if service(url) is None:
                raise Refused(
                    f"Apprise cannot use that {url.partition(':')[0]}:// URL. See https://appriseit.com/services/ for "
                    "each service's form. An ntfy topic on your own server is written ntfys://HOST/TOPIC."
                )


def with_names(home: Home, flags: Flags) -> Flags:
    """Check and save the URLs among the flags, and put their names in their place, since flags are saved and shown."""
    if not (urls := flags.get("notify_url")):
        return flags
    check(urls)
    return flags | {"notify_url": [notify_urls.save(home, url) for url in urls]}


async def send(url: str, message: Message, env: Env) -> int:
    """Make one try, or raise Undelivered. Returns the message's time on an ntfy server, and else 0."""
    async with one_try(url):
        if topic := topic_of(url):
            return await ntfy.publish(topic, message, env)
        await _through_apprise(url, message, env)
        return 0


@asynccontextmanager
async def one_try(url: str) -> AsyncIterator[None]:
    """Bound the time of a request, and keep the URL's credentials out of its error."""
    secrets.remember(notify_urls.secrets_in(url))
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except TimeoutError:
        raise Undelivered(f"It did not answer within {TIMEOUT_SECONDS} s.") from None
    except (DeepWorkerError, OSError) as error:
        raise Undelivered(secrets.mask(str(error))[:500]) from None


async def _through_apprise(url: str, message: Message, env: Env) -> None:
    job = {"url": url, "title": message.title, "body": message.body, "kind": message.kind}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-EP", Path(__file__).with_name("apprise_program.py")),
        stdin=asyncio.subprocess.PIPE,  # every user can read a command line
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        cwd="/",
        env=env,
    )
    try:
        said, _ = await process.communicate(json.dumps(job).encode())
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise Undelivered(" ".join(said.decode(errors="replace").split()) or "Apprise failed, and gave no reason.")
