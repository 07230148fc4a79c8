"""Starting, stopping and showing agents and the daemon."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from deep_worker.cli.flags import caller
from deep_worker.cli.output import note, out, print_json, print_table
from deep_worker.cli.suggest import how_to_attach
from deep_worker.client.transport import Client, DaemonGone
from deep_worker.config.paths import AgentDir, Home, check_agent_name, unknown_agent
from deep_worker.errors import DeepWorkerError

if TYPE_CHECKING:
    from deep_worker.config.settings import Flags


def start(home: Home, name: str, flags: Flags, restart: bool, clean: bool, format: str) -> int:
    check_agent_name(name)
    body = caller(flags) | {"restart": restart, "clean": clean}
    client = Client(home)
    client.ensure_daemon()
    started = client.post(f"/internal/agents/{name}/start", body)
    if started["dropped"]:
        note(f"Dropped the saved settings: {', '.join(started['dropped'])}")
    for line in started["notes"]:
        note(line)
    for warning in started["warnings"]:
        note(f"Warning: {warning}")
    agent = started["agent"]
    verb = "is already running" if started["outcome"] == "running" else started["outcome"]
    text = f"Agent {name} {verb} in {agent['dir']} with {model_name(agent)}.\nAttach with: {how_to_attach(name)}"
    return _report(started, text, format)


def stop(home: Home, name: str, format: str) -> int:
    check_agent_name(name)
    client = Client(home)
    if client.running():
        stopped = client.post(f"/internal/agents/{name}/stop")
    else:
        from deep_worker.store.metadata import mark_stopped

        known = [agent.name for agent in home.agents()]
        if name not in known:
            raise unknown_agent(name, known)
        stopped = {"was_running": bool(mark_stopped(home, [name])), "interrupted": []}
        if stopped["was_running"]:
            _tidy_after_crash(client)
    text = f"Agent {name} {'stopped' if stopped['was_running'] else 'is not running'}."
    return _report(stopped, text, format)


def shutdown(home: Home, format: str) -> int:
    client = Client(home)
    if client.running():
        return _report({"was_running": True} | client.shutdown(), "The daemon stopped.", format)
    from deep_worker.store.metadata import mark_stopped

    text = "No daemon is running."
    if crashed := mark_stopped(home, None):
        text += f" These agents will stay stopped: {', '.join(crashed)}."
        _tidy_after_crash(client)
        client.shutdown()
    return _report({"was_running": False, "interrupted": []}, text, format)


def _tidy_after_crash(client: Client) -> None:
    """A starting daemon ends the turns and processes that stopped agents left behind, before it answers."""
    client.ensure_daemon()
    client.get("/v1/health")


def status(home: Home, format: str) -> int:
    client = Client(home)
    try:
        health, agents = client.get("/v1/health"), client.get("/v1/agents")
        daemon = {key: health[key] for key in ("pid", "version", "socket", "port")}
        if problem := health.get("port_problem"):
            note(f"Warning: {problem}")
    except DaemonGone:
        daemon, agents = None, [describe_stopped(home, agent) for agent in home.agents()]
    if format == "json":
        print_json({"daemon": daemon, "agents": agents})
        return 0
    if daemon:
        out(f"The daemon is running: pid {daemon['pid']}, version {daemon['version']}, at {daemon['socket']}")
        if daemon["port"]:
            out(f"It also listens on http://127.0.0.1:{daemon['port']}")
    else:
        out("No daemon is running.")
    if agents:
        rows = [[a["name"], a["state"], model_name(a), a["dir"] or "-"] for a in agents]
        print_table(["AGENT", "STATE", "MODEL", "FOLDER"], rows)
    return 0


def model_name(agent: dict[str, Any]) -> str:
    return ":".join(filter(None, [agent["provider"], agent["model"]])) or "-"


def describe_stopped(home: Home, agent: AgentDir) -> dict[str, Any]:
    """An agent as the daemon would describe it, from its saved settings."""
    from deep_worker.config.file import Config
    from deep_worker.config.settings import Settings
    from deep_worker.store import metadata

    shown: dict[str, Any] = {"name": agent.name, "state": "stopped", "dir": None, "provider": None}
    shown |= {"model": None, "memory_only": False, "working": 0, "waiting": 0}
    try:
        if saved := metadata.load(agent):
            settings = Settings(saved.flags, saved.environment, Config.load(home))
            shown |= {"dir": settings.dir, "provider": settings.provider, "model": settings.model}
    except DeepWorkerError as error:  # one damaged file must not hide the other agents
        note(f"Warning: {error}")
    return shown


def _report(outcome: dict[str, Any], text: str, format: str) -> int:
    for thread_id in outcome["interrupted"]:
        note(f"Interrupted a turn. Go on with: dwcli resume {thread_id}")
    if format == "json":
        print_json(outcome)
    else:
        out(text)
    return 0
