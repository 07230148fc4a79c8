"""The addresses of `--notify-url`. They hold credentials, so all that is saved or shown has a name in their place."""

import os
import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from deep_worker.config.binding import fingerprint
from deep_worker.config.paths import Home, write_private

CONFIG_KEY = "notifyUrls"
FOLDER = ".notify-urls"  # in the state folder: one file for each URL that came as a flag
_NAME = r"[a-z0-9+.-]+#[0-9a-f]{12}"
_MAX_CHARS = 4000
_TOPIC_BITS, _TOKEN_BITS, _WORD_BITS = 75, 45, 11
_FORM = "write an ntfy topic as ntfys://HOST/TOPIC, with USER:PASSWORD@ or TOKEN@ before HOST if it needs one"


class Topic(NamedTuple):
    server: str
    name: str
    authorization: str  # the header's value, or empty


def parse(text: str) -> str:
    """Check a URL's form, or accept the name of a saved one. No message repeats the text."""
    url = text.strip().removeprefix("\ufeff")
    if re.fullmatch(_NAME, url):
        return url
    scheme, slashes, rest = url.partition("://")
    if not re.fullmatch(r"[A-Za-z0-9+.-]{1,30}", scheme) or not slashes:
        raise ValueError("give a URL such as ntfys://ntfy.sh/TOPIC or slack://TOKEN_A/TOKEN_B/TOKEN_C")
    if " " in url or not url.isprintable() or len(url) > _MAX_CHARS:
        raise ValueError(f"give one URL at a time, of at most {_MAX_CHARS:,} characters, with %20 for a space")
    url = f"{scheme.lower()}://{rest}"
    if (topic := topic_of(url)) and _bits(topic.name) < _TOPIC_BITS:
        login = "LOGIN@" * bool(topic.authorization)
        start = topic.server.replace("http", "ntfy", 1).replace("://", f"://{login}", 1)
        raise ValueError(
            "that ntfy topic could be guessed, and whoever reads it can approve calls. "
            f"Use a random one, such as {start}/{new_topic()} (made just now)"
        )
    return url


def topic_of(url: str) -> Topic | None:
    """Return the ntfy topic that a URL names in Apprise's notation, or None for another service."""
    if not re.match(r"(?i)ntfys?://|https?://ntfy\.sh(/|$)", url):
        return None
    from base64 import b64encode
    from urllib.parse import parse_qsl, unquote, urlsplit

    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (reading it checks it)
    except ValueError:
        raise ValueError(_FORM) from None
    host, name, query = parts.netloc.rpartition("@")[2], parts.path.strip("/"), dict(parse_qsl(parts.query))
    if not name and host == parts.netloc:  # ntfy://TOPIC
        host, name = "ntfy.sh", host
    if not host or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{_FORM}. The topic has at most 64 letters, digits, - and _")
    if query.keys() - {"token"}:
        raise ValueError("an ntfy URL takes no parameter but token; remove the others")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    token = query.get("token") or ("" if password else user)
    if not re.fullmatch(r"[!-~]*", token):
        raise ValueError("an ntfy token is one word of ASCII characters; copy it again")
    basic = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}" if password else ""
    scheme = "http" if parts.scheme == "ntfy" and host.lower() != "ntfy.sh" else "https"
    return Topic(f"{scheme}://{host}", name, f"Bearer {token}" if token else basic)


def new_topic() -> str:
    from secrets import token_hex

    while _bits(topic := f"dw-{token_hex(16)}") < _TOPIC_BITS:
        pass
    return topic


def _bits(text: str) -> float:
    """Estimate how hard a text is to guess. A run of letters or digits may be a word or a year, so it counts little."""
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+", text)
    pairs = set(pairwise(["", *runs]))  # a pattern that repeats counts once
    return sum(min(len(run) * (3.3 if run.isdigit() else 4.7), _WORD_BITS) for _, run in pairs)


def name_of(url: str) -> str:
    """Return the name that stands for a URL, such as slack#0a1b2c3d4e5f. A name stands for itself."""
    if re.fullmatch(_NAME, url):
        return url
    scheme = re.match(r"([a-z0-9+.-]{1,30})://", url.strip().lower())
    return f"{scheme[1] if scheme else 'url'}#{fingerprint(url)[:12]}"


def secrets_in(url: str) -> list[str]:
    """Return the URL, and those of its parts that are secret by themselves. A host or a channel's name is not."""
    from urllib.parse import unquote

    if re.fullmatch(_NAME, url := url.strip()):
        return []
    named = re.findall(r"://[^/:@]*:([^/]+)@", url) + re.findall(r"(?i)[?&][^=&]*(?:pass|token|key)\w*=([^&]+)", url)
    random = [part for part in re.findall(r"[\w-]{16,}", url) if _bits(part) >= _TOKEN_BITS]
    return [url, *named, *map(unquote, named), *random]


def save(home: Home, url: str) -> str:
    """Keep a flag's URL in a private file, and return the name to save in its place."""
    if (name := name_of(url)) != url:
        write_private(home.root / FOLDER / name, url)
    return name


def saved_names(home: Home) -> list[str]:
    try:
        return sorted(name for name in os.listdir(f"{home.root}/{FOLDER}") if re.fullmatch(_NAME, name))
    except OSError:
        return []


def load(home: Home) -> dict[str, str]:
    """Return the saved URLs by name. One that is damaged is left out, and whatever needs it says so."""
    urls = {}
    for name in saved_names(home):
        with suppress(OSError, ValueError):
            if name_of(url := (home.root / FOLDER / name).read_text("utf-8")) == name:
                urls[name] = url
    return urls
