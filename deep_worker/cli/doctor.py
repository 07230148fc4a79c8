"""`--doctor` reports what is wrong with this installation, and how to fix it. Only `--repair` changes anything."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from deep_worker import __version__
from deep_worker.cli.output import counted, print_result
from deep_worker.cli.service import for_this_system, interpreter, key_warnings
from deep_worker.cli.suggest import did_you_mean
from deep_worker.client.presence import service_runs
from deep_worker.client.revival import crash_loop
from deep_worker.client.routes import RemoteDaemon
from deep_worker.client.transport import PROTOCOL, Client
from deep_worker.client.upgrade import is_older
from deep_worker.config import retention, transcription
from deep_worker.config.file import TOP_LEVEL_KEYS, Config, variable
from deep_worker.config.in_force import config_in_force, config_warning
from deep_worker.config.paths import AgentDir, Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES, ready
from deep_worker.config.settings import OPTIONS, Settings
from deep_worker.errors import CapabilityError, DeepWorkerError, how_to_install
from deep_worker.execution import ripgrep
from deep_worker.execution.container import engine
from deep_worker.execution.executors import executor_for
from deep_worker.models.server import KeyRejected, NoAnswer, verify_key
from deep_worker.removal.repair import repair as repair_agent
from deep_worker.safety import secrets
from deep_worker.safety.trust import Trust, summary
from deep_worker.store import metadata, schedules
from deep_worker.store.checking import examine

Level = Literal["ok", "warning", "problem"]
Findings = Iterator[tuple[Level, str]]

_LOW_DISK_BYTES = 200_000_000


def doctor(home: Home, format: str, repair: bool = False) -> int:
    checks: dict[str, Callable[[Home], Findings]] = {
        "state": _state, "config": _config, "keys": _keys, "daemon": _daemon, "service": _service,
        "agents": _agents, "sandbox": _sandbox, "engine": _engine, "grep": _grep, "trust": _trust,
    }  # fmt: skip
    checks = {"repair": _repair, **checks} if repair else checks
    findings: list[dict[str, str]] = []
    for name, check in checks.items():
        try:
            for level, text in check(home):
                findings.append({"check": name, "level": level, "text": secrets.mask(text)})
        except (DeepWorkerError, OSError) as error:
            if all(finding["text"] != str(error) for finding in findings):
                findings.append({"check": name, "level": "problem", "text": secrets.mask(str(error))})
    print_result(format, findings, "\n".join(map("{level:8}{check:9}{text}".format_map, findings)))
    return 1 if any(finding["level"] == "problem" for finding in findings) else 0


def _repair(home: Home) -> Findings:
    client, needed = Client(home), False
    for agent in home.agents():
        try:
            if (done := client.run_offline(partial(repair_agent, agent))) is None:
                done = client.post("/internal/repair", {"agent": agent.name})["done"]
        except DeepWorkerError as error:
            needed = True
            yield "problem", f"{agent.name} was not repaired: {error}"
            continue
        needed = needed or bool(done)
        for line in done:
            yield "warning", f"{agent.name}: {line}"
    if not needed:
        yield "ok", "No database needs a repair."


def _state(home: Home) -> Findings:
    if not home.root.exists():
        yield "ok", f"{home.root} is created on first use."
        return
    free = shutil.disk_usage(home.root).free
    if not os.access(home.root, os.W_OK):
        yield "problem", f"{home.root} is not writable. Correct its owner, or set DEEP_WORKER_HOME."
    elif free < _LOW_DISK_BYTES:
        yield "problem", f"Only {free // 10**6} MB are free at {home.root}. Make room, as with: dwcli prune 30d"
    else:
        yield "ok", f"{home.root}, with {free / 10**9:.0f} GB free."
    yield from _private(home.root, "700")


def _private(path: Path, mode: str) -> Findings:
    if path.exists() and path.stat().st_mode & 0o077:
        yield "problem", f"Other users can open {path}. Run: chmod {mode} {path}"


def _config(home: Home) -> Findings:
    if warning := config_warning(home):
        yield "problem", warning
        return
    config = Config.load(home)
    secrets.learn(config, os.environ)
    Settings({}, os.environ, config)
    for key in retention.KEYS:
        retention.limit(config, key)
    yield "ok", f"{home.config} {'is valid' if home.config.exists() else 'does not exist; the defaults hold'}."
    yield from _misspelt(config)
    yield from _private(home.config, "600")


def _misspelt(config: Config) -> Findings:
    """Unknown keys are kept for other programs and versions, so only those that are close to a setting are named."""
    known = [option.config for option in OPTIONS.values() if option.config]
    known += [*retention.KEYS, *TOP_LEVEL_KEYS.values(), "apiKeys", "baseUrls", "prices", "permissions", "limits"]
    known += transcription.KEYS
    keys = list(config.data)
    for section in ("permissions", "limits"):
        keys += [f"{section}.{name}" for name in config.data.get(section) or ()]
    for key in keys:
        if key not in known and (hint := did_you_mean(key, known)):
            yield "warning", f"{key[:40]!r} is not a setting, so it does nothing. {hint}"


def _keys(home: Home) -> Findings:
    secrets.learn(config := config_in_force(home), os.environ)
    settings = Settings({}, os.environ, config)
    if settings.row.extra and not find_spec(settings.row.extra):
        yield "problem", f"The {settings.provider} extra is not installed. Run: {how_to_install(settings.provider)}"
    for service in set(config.data.get("apiKeys") or ()) - {*PROVIDERS, *SERVICES, transcription.SERVICE}:
        yield "warning", f"No service is named {service[:20]!r}. {did_you_mean(service, [*PROVIDERS, *SERVICES])}"
    if problem := settings.model_problem():
        yield "problem", problem
    else:
        yield _provider(settings)
    usable = ready(config, os.environ)
    more = " `dwcli caps` names the keys of the others." if len(usable) < len(SERVICES) else ""
    yield "ok", f"Capabilities ready: {', '.join(usable)}.{more}"


def _provider(settings: Settings) -> tuple[Level, str]:
    provider, chosen = settings.key_service, f"{settings.provider}:{settings.model}"
    base_url = settings.base_url or settings.config.address(provider, os.environ)
    if not PROVIDERS[provider].listing or not base_url or not settings.api_key:
        return "ok", f"{chosen} is chosen, with no key to check."
    try:
        verify_key(provider, base_url, settings.api_key)
    except KeyRejected as error:
        return "problem", f"{error} Run `dwcli setup`, or correct {variable(provider, 'API_KEY')} if it is set."
    except NoAnswer as error:
        return "warning", f"The key for {provider} could not be checked. {error}"
    return "ok", f"{chosen} is chosen, and its key is accepted."


def _daemon(home: Home) -> Findings:
    client = Client(home)
    if not client.running():
        client.refuse_unreachable()
        lost = [agent.name for agent in home.agents() if _was_running(agent)]
        if problem := crash_loop(home):
            yield "problem", problem
        elif lost:
            yield "warning", f"It went down with {', '.join(lost)} running. Bring it back with: deep-worker {lost[0]}"
        else:
            yield "ok", "Not running. It starts on demand."
        return
    health = RemoteDaemon(client).health()
    if (health["version"], health["protocol"]) != (__version__, PROTOCOL):
        remedy = "Replace it with: deep-worker --status" if is_older(health, PROTOCOL) else "Upgrade this installation."
        yield "problem", f"It is version {health['version']}, not {__version__}. {remedy}"
    else:
        yield "ok", f"Running as process {health['pid']}."


def _service(home: Home) -> Findings:
    service = for_this_system(home)
    if service is None:
        return
    if not service.path.exists():
        yield "ok", "Not installed. To have the daemon return after a reboot: deep-worker --install-service"
        return
    python, remedy = interpreter(service), "Run: deep-worker --install-service"
    if not shutil.which(python):
        yield "problem", f"{service.path} names {python}, which is gone. {remedy}"
    elif Path(python).parent.resolve() != Path(sys.executable).parent.resolve():
        yield "warning", f"{service.path} runs another installation, {python}. {remedy}"
    elif service_runs(home):
        yield "ok", f"Installed as {service.path}, and running."
    else:
        yield "warning", f"Installed as {service.path}, but not running. Once it is enabled, run: {service.start}"
    for warning in key_warnings(home):
        yield "warning", warning


def _was_running(agent: AgentDir) -> bool:
    try:
        return bool((saved := metadata.load(agent)) and saved.running)
    except DeepWorkerError:
        return False  # `_agents` reports it


def _agents(home: Home) -> Findings:
    healthy = 0
    for agent in home.agents():
        try:
            faults = list(_faults(agent))
        except DeepWorkerError as error:
            faults = [str(error)]
        healthy += not faults
        for fault in faults:
            yield "problem", f"{agent.name}: {fault}"
    yield "ok", f"{counted(healthy, 'agent')} with valid settings and an intact database."


def _faults(agent: AgentDir) -> Iterator[str]:
    found = examine(agent)
    if found.file:
        yield f"{agent.database} is damaged ({found.file}). Save what can be read with: deep-worker --doctor --repair"
    yield from found.threads.values()
    schedules.load(agent)
    if saved := metadata.load(agent):
        settings = Settings(saved.flags)
        if saved.running and not os.path.isdir(settings.dir):
            yield f"Its workspace {settings.dir} is gone. Run: deep-worker {agent.name} --restart --dir PATH"
        executor_for(settings).check(os.environ)


def _sandbox(home: Home) -> Findings:
    try:
        executor_for(Settings({"sandbox": True, "dir": str(home.run / "scratch")})).check(os.environ)
    except CapabilityError as error:
        yield "warning", str(error)
    else:
        yield "ok", "bubblewrap works, so --sandbox can be used."


def _engine(home: Home) -> Findings:
    try:
        for works, text in engine.report(Settings(config=config_in_force(home)).container_engine, os.environ):
            yield "ok" if works else "warning", text
    except CapabilityError:
        yield "ok", "No Podman or Docker was found. Only --container needs one."


def _grep(home: Home) -> Findings:
    if program := ripgrep.find_ripgrep():
        yield "ok", f"It uses ripgrep, {program}."
    else:
        folders = ", ".join(ripgrep.FOLDERS)
        yield "ok", f"It uses Python alone. For faster searches of large folders, install ripgrep in one of: {folders}"


def _trust(home: Home) -> Findings:
    trust = Trust(home, ".")
    for problem in filter(None, [*trust.problems, trust.notice()]):
        yield "warning", problem
    if trust.items and not trust.pending():
        yield "ok", f"This workspace's {summary(trust.items)} are trusted."
