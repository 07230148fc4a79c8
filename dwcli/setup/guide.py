"""Guided setup collects the user's answers in a draft, and saves it once, at the end."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prompt_toolkit import prompt

from deep_worker.cli.local import prepare_local
from deep_worker.cli.output import note, one_line
from deep_worker.config import options
from deep_worker.config.binding import same_address, without_login
from deep_worker.config.file import Config, variable
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS, Provider
from deep_worker.config.settings import OPTIONS, Flags, Settings, parse_value, split_model
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.models.server import KeyRejected, NoAnswer, verify_key
from deep_worker.safety.trust import Trust
from dwcli.commands.config import save_settings
from dwcli.setup.browser import browse
from dwcli.setup.picker import Row, pick

_WDAGENT = Path("~/.wdagent")
_DEMO = Row("demo", ["Watch the demo", "a scripted model, no key"])


def guide(home: Home, flags: Flags | None = None) -> Flags | None:
    """Run the setup, starting from `flags`. Return the saved provider and model, or None if the user left."""
    try:
        with suppress(EOFError):
            if chosen := _Guide(home, flags or {}).run():
                if found := Trust(home, (flags or {}).get("dir") or ".").notice():
                    note(found)
                return chosen
    except KeyboardInterrupt:
        note("Setup is cancelled.")
        raise
    note("Nothing was saved. `dwcli setup` starts again.")
    return None


class _Guide:
    def __init__(self, home: Home, flags: Flags) -> None:
        self._home, self._flags, self._env = home, flags, dict(os.environ)
        self._draft = Config.load(home)
        self._changes: dict[str, Any] = {}

    def run(self) -> Flags | None:
        self._offer_takeover()
        before = Settings(self._flags, self._env, self._draft)
        if self._flags.get("base_url"):  # the key is meant for that server, and must go to no other
            self._env[variable(before.provider, "BASE_URL")] = self._flags["base_url"]
        provider: str | None = before.provider
        choices = [*(Row(row.name, [row.label, self._about(row)]) for row in PROVIDERS.values() if row.label), _DEMO]
        while provider := pick("Where does your model run?", choices, provider):
            if provider == _DEMO.value:
                from dwcli.commands.demo import play

                play()
                note()
            elif PROVIDERS[provider].managed:
                chosen: Flags = {"provider": provider, "model": PROVIDERS[provider].default_model}
                try:
                    prepare_local(self._home, chosen, yes=False)
                except DeepWorkerError as error:
                    note(str(error))
                    continue
                self._save(provider, chosen["model"])
                return chosen
            elif (connection := self._connect(provider)) is not None:
                trial = Config(dict(self._draft.data))  # the user may still go back, and choose another provider
                for key, value in connection.items():
                    trial.set(key, value)
                current = before.model if provider == before.provider else PROVIDERS[provider].default_model
                if isinstance(model := browse(self._home, trial, self._env, provider, current), str):
                    self._changes |= connection
                    self._save(provider, model)
                    return {"provider": provider, "model": model}
        return None

    def _offer_takeover(self) -> None:
        if not (values := _wdagent_values(self._draft)):
            return
        named = (key if key.startswith("apiKeys.") else f"{key} = {json.dumps(v)}" for key, v in values.items())
        note(f"{_WDAGENT}/config.json has: {', '.join(named)}")
        if _confirm("Take these over?"):
            self._changes |= values
            for key, value in values.items():
                self._draft.set(key, value)

    def _about(self, row: Provider) -> str:
        if self._from_env(row.name, "API_KEY"):
            return f"key in {variable(row.name, 'API_KEY')}"
        return "has a key" if self._draft.api_key(row.name, {}) else row.about

    def _from_env(self, provider: str, suffix: str) -> str:
        return self._env.get(variable(provider, suffix), "").strip()

    def _connect(self, provider: str) -> dict[str, str | None] | None:
        """Ask for the address and the key. Return the settings to change, or None to go back to the providers."""
        row = PROVIDERS[provider]
        url = known_url = self._draft.address(provider, self._env)
        if not (row.needs_key and row.base_url) and not self._from_env(provider, "BASE_URL"):
            url = _ask_address(url, row.address_example)
        if not url:
            return None
        key = known_key = self._draft.api_key(provider, self._env)
        if in_env := bool(self._from_env(provider, "API_KEY")):
            note(f"Using the key in {variable(provider, 'API_KEY')}. It is not saved, so keep that set.")
        else:
            if key and not _may_follow(self._draft.base_url(provider, self._env), url):
                key = None
            if row.needs_key:
                note("Enter alone keeps the key that you have." if key else f"Keys are made at {row.key_page}")
                if not (key := _ask_key(provider) or key):
                    return None
        while True:
            try:
                verify_key(provider, url, key)
                note("The key works." if row.needs_key else "The server answers.")
                break
            except KeyRejected as error:
                if in_env:
                    note(f"{error} Correct or unset {variable(provider, 'API_KEY')}, which wins over a saved key.")
                    return None
                note(f"{error} {_key_remedy(provider)}" if key else "The server asks for a key.")
                if not (key := _ask_key(provider)):
                    return None
            except NoAnswer as error:
                remedy = "The key is not checked." if row.needs_key else "Is it running? Most addresses end in /v1."
                note(f"{error} {remedy}")
                if not _confirm("Go on all the same?", default=row.needs_key):
                    return None
                break
        changes = {f"apiKeys.{provider}": key} if key != known_key else {}
        # A key that was typed for --base-url would otherwise go to the provider's usual address later.
        if url != known_url or (changes and same_address(url, self._flags.get("base_url"))):
            changes[f"baseUrls.{provider}"] = url
        return changes

    def _save(self, provider: str, model: str) -> None:
        # Ollama's deepseek:7b would be read back as another provider's model.
        spelt = f"{provider}:{model}" if "provider" in split_model({"model": model}) else model
        resumed = save_settings(self._home, self._changes | {"provider": provider, "model": spelt})
        note(f"Saved {provider}:{model} in {self._home.config}")
        for option in (Settings.provider, Settings.model):
            if self._env.get(option.env):
                note(f"Warning: {option.env} is set in this shell, and wins over config.json.")
        if advice := PROVIDERS[provider].setup_note:
            note(advice)
        for thread_id in resumed:
            note(f"A paused turn goes on. Follow it with: dwcli wait {thread_id}")


def check_key(service: str, key: str) -> str | None:
    """Explain why a provider rejects a key. Return None if it accepts the key, or cannot be asked."""
    try:
        if service in PROVIDERS and (base_url := Config.load(Home()).address(service, os.environ)):
            verify_key(service, base_url, key.strip())
    except KeyRejected as error:
        return f"{error} {_key_remedy(service)}"
    except NoAnswer:
        pass
    return None


def _may_follow(old_url: str | None, new_url: str) -> bool:
    """Tell whether the key that was saved with one address may go to another. For another server, the user decides."""
    old, new = (urlsplit(without_login(url)).netloc.lower() for url in (old_url, new_url))
    if not old or old == new:
        return True
    return _confirm(
        f"The saved key is for {one_line(old)}. Use it for {new} too? If not, it is dropped.", default=False
    )


def _key_remedy(provider: str) -> str:
    page = PROVIDERS[provider].key_page
    return f"Copy it again, or make a new one at {page}" if page else "Copy it again."


def _wdagent_values(ours: Config) -> dict[str, Any]:
    """Return WD Agent's keys and valid settings that `ours` lacks, under the names that `config set` uses."""
    values: dict[str, Any] = {}
    try:
        theirs = Config.load(Home(_WDAGENT))
        listed = theirs.get("apiKeys")
        for service in dict.fromkeys([*PROVIDERS, *(listed if isinstance(listed, dict) else ())]):
            if (key := theirs.api_key(service, {})) and not ours.api_key(service.lower(), {}):
                values[f"apiKeys.{service.lower()}"] = key
        for option in OPTIONS.values():
            if option.config and ours.get(option.config) is None and (value := theirs.get(option.config)) is not None:
                with suppress(ValueError):
                    values[option.config] = parse_value(option, value)
    except Refused as error:
        note(f"Nothing is taken from {_WDAGENT}. {error}")
        return {}
    return values


def _ask_key(provider: str) -> str:
    return prompt(f"API key for {provider} (hidden): ", is_password=True).strip("\ufeff\u200b\xa0 \t\r\n\"'")


def _ask_address(known: str | None, example: str) -> str | None:
    hint = f"Enter for {known}" if known else f"such as {example}"
    while typed := prompt(f"Server address ({hint}): ").strip():
        try:
            return options.url(typed if "://" in typed else f"{example.partition(':')[0]}://{typed}")
        except ValueError as error:
            note(f"{error}.")
    return known


def _confirm(question: str, default: bool = True) -> bool:
    answers = {"": default, "y": True, "yes": True, "n": False, "no": False}
    while (typed := prompt(f"{question} [{'Y/n' if default else 'y/N'}] ").strip().lower()) not in answers:
        pass
    return answers[typed]
