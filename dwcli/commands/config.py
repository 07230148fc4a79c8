"""`config show` and `config set`."""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, out, print_json, print_result
from deep_worker.cli.suggest import did_you_mean
from deep_worker.client.routes import RemoteDaemon
from deep_worker.client.transport import Client
from deep_worker.config import hosts, notify_urls, options, retention, transcription
from deep_worker.config.file import TOP_LEVEL_KEYS, Config, variable
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import Home, make_private_dir, private_opener
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import OPTIONS, parse_value, split_model
from deep_worker.errors import Refused
from dwcli.stdin import read_stdin

_SETTINGS = {option.config: option for option in OPTIONS.values() if option.config}
# These never hold a secret.
PLAIN_KEYS = {key: option.help for key, option in _SETTINGS.items() if key != notify_urls.CONFIG_KEY}
_TOP_LEVEL_KEYS = tuple(TOP_LEVEL_KEYS.values())
_SECTIONS = ("apiKeys", "baseUrls")
_SECRET_NAME = re.compile(r"key|token|secret|password|authorization", re.IGNORECASE)


def config_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("action", nargs="?", choices=("show", "set"), default="show")
    parser.add_argument("key", nargs="?", metavar="KEY", help="such as model or apiKeys.anthropic")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="- reads it from stdin")
    args = parser.parse(argv)
    if args.action == "show":
        if args.key is not None:
            parser.error("`config show` takes no key")
        return _show(Home(), args.format)
    if args.value is None:
        parser.error("`config set` takes a key and a value")
    set_setting(Home(), spelling(args.key), read_stdin() if args.value == "-" else args.value, args.format)
    return 0


def _show(home: Home, format: str) -> int:
    config = Config.load(home)
    shown = _masked(config.data)
    if format == "json":
        return print_json(shown)
    note(f"{home.config}:")
    values = dict(_flattened(shown))
    for key, value in values.items():
        out(f"{key} = {_text(value)}")
    named = split_model({"model": str(values.get("model", ""))})
    for key, option in _SETTINGS.items():
        if key == "provider" and key in named and values.get(key) != named[key]:
            out(f"provider = {named[key]} (named by the model)")
        elif key not in values and option.default not in (None, ()):
            out(f"{key} = {_text(option.default)} (default)")
    for key, (_, default) in retention.KEYS.items():
        if key not in values:
            out(f"{key} = {default} (default)")
    return 0


def save_settings(home: Home, values: dict[str, Any]) -> list[str]:
    """Set each key, or remove it for None, and tell a running daemon. Returns the paused threads that go on."""
    with _editing(home) as config:
        for key, value in values.items():
            config.set(key, value)
    return _tell_daemon(home)


@contextmanager
def _editing(home: Home) -> Iterator[Config]:
    with open(make_private_dir(home.run) / "config.lock", "w", opener=private_opener) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # without the lock, one of two concurrent edits would be lost
        config = Config.load(home)
        yield config
        config.save(home)
        ConfigFile(home).current()  # it is now the last good one


def _tell_daemon(home: Home) -> list[str]:
    client = Client(home)
    return RemoteDaemon(client).config_changed()["resumed"] if client.running() else []


def set_setting(home: Home, key: str, text: str, format: str = "text") -> None:
    """Set one key. A single rule is added to the existing rules, while a JSON list replaces them."""
    value = parse_setting(key, text)
    if key == notify_urls.CONFIG_KEY:
        from deep_worker.notify.addresses import check

        check(value)
    with _editing(home) as config:
        if isinstance(value, list) and not text.lstrip().startswith("["):
            value = list(dict.fromkeys([*parse_value(_SETTINGS[key], config.get(key) or []), *value]))
        config.set(key, value)
    shown = _masked({key: value})
    print_result(format, shown, f"{key} = {_text(shown[key])}")
    if os.environ.get(overriding := _variable(key)):
        note(f"Warning: {overriding} is set in this shell, and wins over config.json.")
    for thread_id in _tell_daemon(home):
        note(f"A paused turn goes on. Follow it with: dwcli wait {thread_id}")


def spelling(typed: str) -> str:
    """Return the key as config.json spells it, whatever letter case was typed."""
    key, services = typed.strip().lower(), (*PROVIDERS, *SERVICES, transcription.SERVICE)
    names = [*_SETTINGS, *retention.KEYS, *transcription.KEYS, *_TOP_LEVEL_KEYS]
    for known in names:
        if key == known.lower():
            return known
    if key.partition(".")[0] == "hooks":
        raise Refused(f"Hooks cannot be set with this command. Add them to {Home().config} with an editor.")
    if key.startswith("prices.") and (model := typed.strip().partition(".")[2]):
        return f"prices.{model}"
    if re.fullmatch(r"hosts\.\w[\w.@-]*", key):
        return f"hosts.{typed.strip().partition('.')[2]}"
    for section in _SECTIONS:
        if match := re.fullmatch(rf"{section.lower()}\.([a-z0-9_-]+)", key):
            # Other names are kept, since any key in the file is masked and withheld from commands.
            if match[1] not in services and (hint := did_you_mean(match[1], services)):
                raise Refused(f"There is no service {match[1][:20]!r}. {hint}")
            return f"{section}.{match[1]}"
    listed = ", ".join([*names, *(f"{section}.SERVICE" for section in _SECTIONS), "prices.MODEL", "hosts.NAME"])
    # The user may have typed a secret after an equals sign, or in place of the name. It must not be echoed.
    name = re.split("[=:]", typed)[0]
    shown = repr(name) if re.fullmatch(r"[A-Za-z._-]{0,30}", name) else "That"
    hint = did_you_mean(name, names) or f"The settings: {listed}."
    raise Refused(f"{shown} is not a setting. {hint}")


def service_of(key: str) -> str | None:
    """Return the service whose API key this setting holds, or None."""
    if key in _TOP_LEVEL_KEYS:
        return key.removesuffix("ApiKey")
    return key.removeprefix("apiKeys.") if key.startswith("apiKeys.") else None


def parse_setting(key: str, text: str) -> Any:
    try:
        return _parse(key, text)
    except (ValueError, RecursionError) as error:
        raise Refused(f"{key}: {error}.") from None


def _parse(key: str, text: str) -> Any:
    if key in _SETTINGS:
        listed = _SETTINGS[key].repeat and text.lstrip().startswith("[")
        return parse_value(_SETTINGS[key], json.loads(text) if listed else text)
    if key in retention.KEYS:
        retention.KEYS[key][0](text)
        return " ".join(text.split())
    if key.startswith("hosts."):
        host = json.loads(text) if text.lstrip().startswith("{") else text.strip()
        hosts.entry(key.partition(".")[2], host)
        return host
    if key.startswith("prices."):
        if text.lstrip().startswith("{"):  # as config.json has it
            if not options.are_prices(given := json.loads(text)):
                raise ValueError("give numbers for input and output, and optionally cacheRead and cacheWrite")
            return given
        prices = [part.strip().removeprefix("$") for part in text.split(",")]
        if len(prices) not in (2, 3, 4) or not all(re.fullmatch(r"[0-9]*\.?[0-9]{1,9}", price) for price in prices):
            raise ValueError("give INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]] in USD per million tokens, such as 3,15")
        return dict(zip(options.PRICE_FIELDS, map(float, prices), strict=False))
    if key == transcription.PRICE_KEY:
        return transcription.parse_price(text)
    if key == transcription.MODEL_KEY:
        return options.words(text)
    if key.startswith("baseUrls."):
        return options.url(text)
    if not re.fullmatch(r"[!-~]+", secret := options.words(text)):
        raise ValueError("a key is one word of ASCII characters; copy it again")
    return secret


def _variable(key: str) -> str:
    """Return the environment variable that overrides this key, if there is one."""
    if key in _SETTINGS:
        return _SETTINGS[key].env
    if key in retention.KEYS or key in transcription.KEYS or key.endswith(f".{transcription.SERVICE}"):
        return ""
    if key.startswith("hosts."):
        return ""
    service = key.rpartition(".")[2].removesuffix("ApiKey")
    return variable(service, "BASE_URL" if key.startswith("baseUrls.") else "API_KEY")


def _masked(value: Any, secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            k: _names(v) if k.lower().startswith("notifyurl") else _masked(v, secret or bool(_SECRET_NAME.search(k)))
            for k, v in value.items()
        }
    if isinstance(value, list):
        return [_masked(item, secret) for item in value]
    if not isinstance(value, str) or not value:
        return value
    if secret:
        return "****" + (value[-4:] if len(value) >= 16 else "")
    return re.sub(r"(?<=://)[^/@\s]+@", "****@", value)


def _names(urls: Any) -> list[str]:
    return [notify_urls.name_of(str(url)) for url in (urls if isinstance(urls, list) else [urls]) if url]


def _flattened(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
