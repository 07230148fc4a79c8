"""The environments of agents, threads and schedules. Each belongs to the command that started them.

Only a harmless part of an environment is saved to disk, together with its id. The whole stays in memory: here, and in
the keeper process, which outlasts the daemon. After a reboot only the saved part is left, and the environment is lost.
"""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable, Mapping

from deep_worker.config import binding
from deep_worker.config.binding import Binding, binding_of, fingerprint, same_address, without_login
from deep_worker.config.file import Config, Env, variable
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import ENVIRONMENT_ID, LOST, OPTIONS, Flags, Settings
from deep_worker.safety import secrets

_IDENTITY = ("HOME", "USER", "LOGNAME", "SHELL", "LANG")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CONTAINER_ENGINE = (
    "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
)  # fmt: skip
INHERITED = "inherited"  # the id under which the keys of a replaced daemon of 0.1.0 are kept
_SALT = os.urandom(16).hex()  # an id is a hash of the variables, and must not help to guess them


def saved_part(env: Env) -> dict[str, str]:
    """Return the variables that may be written to disk. They hold no key and no password."""
    names = {ENVIRONMENT_ID, "PATH", "HOME", "XDG_CACHE_HOME", *_PROXIES, *map(str.lower, _PROXIES)}
    names |= {*_CONTAINER_ENGINE, "CLAUDE_CONFIG_DIR", "CODEX_HOME"}
    names |= {option.env for option in OPTIONS.values()}
    names |= {variable(service, "BASE_URL") for service in (*PROVIDERS, *SERVICES)}
    names |= {name for row in PROVIDERS.values() for name in row.saved_variables}
    kept = sorted(name for name in env if name in names or name.startswith(binding.PREFIX))
    return {name: secrets.mask(without_login(env[name])) for name in kept}


def capture(
    shell: Env, flags: Flags, config: Config, earlier: Env | None = None, inherited_url: bool = False
) -> dict[str, str]:
    """Return a command's environment, with an id and with each key bound to the address that it came with.

    At a restart, the addresses of the `earlier` environment stay in force, and `flags` may hold an `inherited_url`.
    The command's key did not come with those, unless it is the very key that was bound to them.
    """
    earlier = earlier or {}
    env = _without_bookkeeping({**earlier, **shell})
    secrets.learn(config, env)
    settings, bindings = Settings(flags, env, config), dict[str, str]()
    for service in (*PROVIDERS, *SERVICES):
        name, url = variable(service, "API_KEY"), variable(service, "BASE_URL")
        by_flag = service == settings.key_service and bool(flags.get("base_url"))
        inherited = inherited_url if by_flag else url in earlier and url not in shell
        before, key = binding_of(name, earlier), env.get(name, "").strip()
        address = settings.key_address if service == settings.key_service else config.address(service, env)
        foreign = inherited and not same_address(address, config.address(service, _without_bookkeeping(shell)))
        if key and (not foreign or (before and before.is_of(key) and same_address(address, before.address))):
            bindings |= Binding(fingerprint(key), without_login(address)).variable(name)
        elif inherited:  # the key that did come with the address is still the only one for it
            env.pop(name, None)
            bindings |= before.variable(name) if before else {}
    for name in (*settings.pass_env, *settings.row.credential_variables):
        if env.get(name) and binding.PREFIX + name not in bindings:
            bindings |= Binding(fingerprint(env[name]), "").variable(name)
    env |= bindings
    return env | {ENVIRONMENT_ID: fingerprint(_SALT + json.dumps(env, sort_keys=True))}


def _without_bookkeeping(env: Env) -> dict[str, str]:
    return {name: value for name, value in env.items() if not secrets.is_bookkeeping(name)}


def rebound(settings: Settings, shell: Env) -> dict[str, str]:
    """Return a binding to the settings' address, if the shell that has just chosen it holds the very same key."""
    name = variable(settings.key_service, "API_KEY")
    bound = binding_of(name, settings.env)
    if not bound or not bound.is_of(shell.get(name)) or same_address(bound.address, settings.key_address):
        return {}
    return Binding(bound.fingerprint, without_login(settings.key_address)).variable(name)


class Environments:
    """`persist` hands all of them to the keeper, and blocks. `fallback` is what a lost environment starts from."""

    def __init__(
        self,
        kept: Mapping[str, Env] | None = None,
        persist: Callable[[dict[str, Env]], None] | None = None,
        fallback: Env | None = None,
    ) -> None:
        self._whole: dict[str, Env] = {}
        self._keys: dict[str, str] = {}  # by fingerprint
        self._recent: set[str] = set()  # kept since the last forgetting, so perhaps not yet saved with their owner
        self._saving, self._unsaved = asyncio.Lock(), False
        self._persist, self._fallback = persist, {**identity(os.environ), **(fallback or {})}
        for id, env in (kept or {}).items():
            self._add(id, env)

    async def keep(self, env: Env) -> None:
        """Hold a captured environment. It is safe from a crash once this returns."""
        self._recent.add(env[ENVIRONMENT_ID])
        if env[ENVIRONMENT_ID] not in self._whole:
            self._add(env[ENVIRONMENT_ID], env)
            self._unsaved = True
        await self._save()

    async def forget_all_but(self, used: set[str]) -> None:
        """Drop the environments that nothing uses. A key that `offer` gave back stays, under its fingerprint."""
        for id in self._whole.keys() - used - self._recent - self._keys.keys():
            del self._whole[id]
            self._unsaved = True
        self._recent = set()
        await self._save()

    async def _save(self) -> None:
        async with self._saving:  # a second caller waits until the first one's is saved too
            if self._persist and self._unsaved:
                self._unsaved = False
                await asyncio.to_thread(self._persist, dict(self._whole))

    async def offer(self, shell: Env, env: Env) -> None:
        """Give an environment back those of its own keys that it lacks and this shell holds. It gets nothing else."""
        for name, key in shell.items():
            if name not in env and (bound := binding_of(name, env)) and bound.is_of(key):
                await self.keep({ENVIRONMENT_ID: bound.fingerprint, name: key, **bound.variable(name)})

    async def hold(self, name: str, value: str) -> dict[str, str]:
        """Keep a secret value as a key is kept, and return the binding to save in its place."""
        bound = Binding(fingerprint(value), "")
        await self.keep({ENVIRONMENT_ID: bound.fingerprint, name: value, **bound.variable(name)})
        return bound.variable(name)

    def held(self, name: str, saved: Env) -> dict[str, str]:
        """Return the variable that `hold` kept, unless it was lost."""
        bound = binding_of(name, saved)
        return {name: self._keys[bound.fingerprint]} if bound and bound.fingerprint in self._keys else {}

    def resolve(self, saved: Env) -> Env:
        """Return the whole environment for its saved part, or what is left of it if it was lost."""
        whole = self._whole.get(saved.get(ENVIRONMENT_ID, ""))
        env = dict(whole) if whole else {**self._fallback, **with_unknown_keys(saved), LOST: "1"}
        if saved and ENVIRONMENT_ID not in saved:
            env |= _keys_for(saved, self._whole.get(INHERITED, {}))
        for name in [name.removeprefix(binding.PREFIX) for name in saved if name.startswith(binding.PREFIX)]:
            if (bound := binding_of(name, saved)) and bound.fingerprint in self._keys:
                env[name] = self._keys[bound.fingerprint]
        return env

    def _add(self, id: str, env: Env) -> None:
        self._whole[id] = env
        secrets.learn(Config(), env)
        for name, value in env.items():
            if (bound := binding_of(name, env)) and bound.is_of(value):
                self._keys[bound.fingerprint] = value


def with_unknown_keys(saved: Env) -> dict[str, str]:
    """Version 0.1.0 saved no bindings, so any provider's address in such an environment may have had its own key."""
    unknown = (Binding(binding.UNKNOWN, "").variable(variable(name, "API_KEY")) for name in PROVIDERS)
    return (
        dict(saved)
        if ENVIRONMENT_ID in saved or not saved
        else {k: v for one in unknown for k, v in one.items()} | dict(saved)
    )


def inherited_keys(daemon_env: Env, config: Config) -> dict[str, str]:
    """Return the keys in the environment of a daemon of 0.1.0, each with its address, unless `config.json` has one."""
    kept: dict[str, str] = {}
    for service in (*PROVIDERS, *SERVICES):
        name, url = variable(service, "API_KEY"), variable(service, "BASE_URL")
        address = config.address(service, daemon_env)
        in_file = config.api_key(service, {}) and same_address(address, config.address(service, {}))
        if (key := daemon_env.get(name, "").strip()) and not in_file:
            kept |= {name: key, url: without_login(daemon_env.get(url))}
            kept |= Binding(fingerprint(key), without_login(address)).variable(name)
    return kept


def _keys_for(saved: Env, inherited: Env) -> dict[str, str]:
    """Return the inherited keys that came with the same address variable as this saved environment has."""
    keys: dict[str, str] = {}
    for service in (*PROVIDERS, *SERVICES):
        name, url = variable(service, "API_KEY"), variable(service, "BASE_URL")
        if name in inherited and same_address(saved.get(url), inherited[url]):
            keys |= {each: inherited[each] for each in (name, binding.PREFIX + name)}
    return keys


def identity(env: Env) -> dict[str, str]:
    """Return the variables that are the same in all of a user's shells."""
    return {name: env[name] for name in _IDENTITY if name in env}
