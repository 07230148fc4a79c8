"""The settings in force are those of `config.json`, or the last good ones while it has a typo."""

import json
from _thread import allocate_lock  # every command imports this file, and `threading` takes 2 ms
from typing import NamedTuple

from deep_worker.config import last_good, notify_urls, options
from deep_worker.config.file import Config
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused


class _Reading(NamedTuple):
    config: Config
    is_good: bool
    warning: str | None = None


class ConfigFile:
    """This class gives a long-running process the content in force, and keeps the copy of the last good one."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.warning: str | None = None  # set while the last good content stands in
        self._stamp: tuple[object, ...] | None = None
        self._config = Config()
        self._good: Config | None = None
        self._reading = allocate_lock()

    def current(self) -> Config:
        """Return the content. The same object is returned until the file changes."""
        with self._reading:
            try:
                stat = self.home.config.stat()
                stamp: tuple[object, ...] = stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
            except OSError:
                stamp = (self.home.config.is_symlink(),)
            stamp += tuple(notify_urls.saved_names(self.home))
            if stamp != self._stamp:
                config, is_good, self.warning = _read(self.home, self._good)
                self._config = _with_saved_urls(config, self.home)
                self._stamp = stamp
                if is_good:
                    self._good = self._config if self.home.config.exists() else None
                    last_good.save(self.home, self._good)
            return self._config


def config_in_force(home: Home) -> Config:
    """Read the content once, and write nothing. Raises Refused if the file is faulty and no good one is known."""
    return _with_saved_urls(_read(home).config, home)


def config_warning(home: Home) -> str | None:
    """Name the file's fault if the last good content stands in for it."""
    try:
        return _read(home).warning
    except Refused:  # whatever needs the file says so
        return None


def _with_saved_urls(config: Config, home: Home) -> Config:
    config.saved_urls = notify_urls.load(home)
    return config


def _read(home: Home, remembered: Config | None = None) -> _Reading:
    config = None
    try:
        config = Config.load(home)
        _check(config)
        return _Reading(config, is_good=True)
    except Refused as fault:
        text = _text(home)
        for good in (last_good.restore(home, text, remembered), remembered):
            if good and _is_good(good):
                warning = f"{fault} Meanwhile the last good settings stay in force."
                return _Reading(last_good.tightened(good, text), False, warning)
        if config is None:
            raise
        return _Reading(config, is_good=False)  # whatever uses the faulty value refuses it


def _check(config: Config) -> None:
    Settings(config=config)
    for service in (*PROVIDERS, *SERVICES):
        config.api_key(service, {})
        config.base_url(service, {})
    prices = config.data.get("prices") or {}
    if not isinstance(prices, dict) or not all(map(options.are_prices, prices.values())):
        raise Refused("config.json: each model under prices needs numbers for input and output. Correct it.")


def _is_good(config: Config) -> bool:
    try:
        _check(config)
    except Refused:
        return False
    return True


def _text(home: Home) -> str:
    try:
        raw = home.config.read_bytes()
    except OSError:
        return ""
    return raw.decode(json.detect_encoding(raw), "replace")
