"""The credentials, region and project for a cloud, from an agent's environment and never from the daemon's."""

from __future__ import annotations

import asyncio
import json
import os
import re
import signal
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from deep_worker.config.binding import fingerprint
from deep_worker.config.settings import Settings
from deep_worker.providers import failures
from deep_worker.providers.base import ModelError
from deep_worker.safety import secrets
from deep_worker.safety.cloud_files import stored_secrets

MAX_AGE = 300  # seconds; AWS's library renews credentials that have less than ten minutes left
_SECONDS = 60
_PROGRAM = Path(__file__).with_name("cloud_login_program.py")
_RENEW = "After changing a variable, run `deep-worker NAME --restart` or `dwcli resume ID --this-shell`."
REMEDIES = {
    "aws": f"Run `aws sso login`, or set AWS_PROFILE, an access key or BEDROCK_API_KEY. {_RENEW}",
    "google": f"Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. {_RENEW}",
}


@dataclass(frozen=True)
class Login:
    region: str = ""
    project: str = ""
    key_id: str = field(default="", repr=False)  # with this, requests are signed; without, `token` is a bearer token
    secret: str = field(default="", repr=False)
    token: str = field(default="", repr=False)


_found: dict[str, tuple[float, Login]] = {}


async def log_in(settings: Settings) -> Login:
    """Return what a request needs, and mask its secrets from now on. Raises ModelError."""
    login = await (_aws(settings) if settings.row.cloud == "aws" else _google(settings))
    secrets.remember([login.secret, login.token, *await asyncio.to_thread(stored_secrets, settings.env)])
    if not all(text.isascii() and text.isprintable() for text in (login.key_id, login.secret, login.token)):
        raise ModelError("account", f"The credentials contain a character that none has. Copy them again. {_RENEW}")
    if not re.fullmatch("[a-z0-9-]+", login.region):  # it becomes part of a host's name
        name = "AWS_REGION" if settings.row.cloud == "aws" else "CLOUD_ML_REGION"
        raise ModelError("account", f"No valid region is set for {settings.provider}. Set {name}. {_RENEW}")
    return login


def forget_logins() -> None:
    """Look the credentials up again, since a cloud has refused some and the user may renew them."""
    _found.clear()


def _first(settings: Settings, *names: str) -> str:
    return next(filter(None, (settings.env.get(name, "").strip() for name in names)), "")


async def _aws(settings: Settings) -> Login:
    key_id, secret = _first(settings, "AWS_ACCESS_KEY_ID"), _first(settings, "AWS_SECRET_ACCESS_KEY")
    if bearer := settings.api_key or _first(settings, "AWS_BEARER_TOKEN_BEDROCK"):
        login = Login(token=bearer)
    elif key_id and secret:
        login = Login(key_id=key_id, secret=secret, token=_first(settings, "AWS_SESSION_TOKEN"))
    else:
        login = await _look_up(settings)
    region = _first(settings, "AWS_REGION", "AWS_DEFAULT_REGION") or login.region
    return replace(login, region=region or (await _look_up(settings, "--region")).region)


async def _google(settings: Settings) -> Login:
    login = await _look_up(settings)
    if not (project := _first(settings, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT") or login.project):
        raise ModelError("account", f"No Google Cloud project is set. Set GOOGLE_CLOUD_PROJECT. {_RENEW}")
    region = _first(settings, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or "global"
    return replace(login, project=project, region=region)


async def _look_up(settings: Settings, *arguments: str) -> Login:
    cloud = settings.row.cloud
    key = fingerprint(json.dumps([cloud, arguments, sorted(settings.env.items())]))
    for old in [name for name, (expires, _) in _found.items() if expires < time.time()]:
        del _found[old]
    if key in _found:
        return _found[key][1]
    answer = await _run(settings, cloud, *arguments)
    if "error" in answer:
        said = failures.quote(settings, secrets.mask(answer["error"])).rstrip(".")
        raise ModelError("account", f"Cannot get credentials for {settings.provider} ({said}). {REMEDIES[cloud]}")
    _found[key] = time.time() + MAX_AGE, Login(**answer)
    return _found[key][1]


async def _run(settings: Settings, *arguments: str) -> dict[str, str]:
    # The agent's PYTHON* variables are meant for its project, and the libraries are in this installation.
    env = {name: value for name, value in settings.env.items() if not name.startswith("PYTHON")}
    start = f"import runpy, sys; sys.path[:] = {sys.path!r}; runpy.run_path({str(_PROGRAM)!r}, run_name='__main__')"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", "-c", start, *arguments,
        stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env=env, cwd="/", start_new_session=True,
    )  # fmt: skip
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _SECONDS)
        return dict(json.loads(output.splitlines()[-1]))
    except TimeoutError:
        return {"error": f"the search took over {_SECONDS} s"}
    except (ValueError, IndexError):
        return {"error": f"the search ended with status {process.returncode}"}
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any `credential_process` that it waits for
            await process.wait()
