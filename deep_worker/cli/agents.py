"""These commands start, stop and show agents and the daemon."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from deep_worker.cli.flags import caller
from deep_worker.cli.output import note, notes, out, print_json, print_result, print_table
from deep_worker.cli.states import print_troubles
from deep_worker.cli.suggest import how_to_attach
from deep_worker.cli.threads import agents_named
from deep_worker.client import keeper
from deep_worker.client.presence import DaemonUnreachable, dismiss, find_daemon, folder_is_held
from deep_worker.client.revival import crash_loop
from deep_worker.client.routes import RemoteAgent, RemoteDaemon, connect
from deep_worker.client.transport import Client, DaemonGone
from deep_worker.config.in_force import config_in_force, config_warning
from deep_worker.config.paths import AgentDir, Home, check_agent_name
from deep_worker.config.settings import Flags, Settings
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.store import metadata, standing

if TYPE_CHECKING:
    from deep_worker.client.answers import AgentStarted, AgentStatus, AgentStopped

_INTERRUPTED = "Interrupted a turn. Go on with: dwcli resume "


def start(home: Home, name: str, flags: Flags, restart: bool, clean: bool, format: str) -> int:
    check_agent_name(name)
    shell = caller(flags)
    started = RemoteAgent(connect(home), name).start(shell, restart, clean)
    note_start(started)
    verb = "is already running" if started["outcome"] == "running" else started["outcome"]
    return print_result(format, started, describe_running(started["agent"], verb))


def note_start(started: AgentStarted) -> None:
    if started["dropped"]:
        note(f"Dropped the saved settings: {', '.join(started['dropped'])}")
    notes(started.get("notes", ()))  # an import that starts nothing has none
    notes(started["warnings"], "Warning: ")
    notes(started["interrupted"], _INTERRUPTED)


def describe_running(agent: AgentStatus, verb: str) -> str:
    name = agent["name"]
    return f"Agent {name} {verb} in {agent['dir']} with {model_name(agent)}.\nAttach with: {how_to_attach(name)}"


def stop(home: Home, name: str, format: str) -> int:
    check_agent_name(name)
    client = Client(home)
    if client.running():
        stopped = RemoteAgent(client, name).stop()
    else:
        client.refuse_unreachable()
        [agent] = agents_named(home, name)  # refuses an unknown name
        stopped = {"was_running": metadata.mark_stopped(agent), "interrupted": []}
        if stopped["was_running"]:
            RemoteAgent(connect(home), name).stop()  # before it answers, a new daemon ends what a crash left behind
    if not stopped["was_running"]:
        _refuse_if_in_a_program(home.agent(name))
    return _report(stopped, f"Agent {name} {'stopped' if stopped['was_running'] else 'is not running'}.", format)


def _refuse_if_in_a_program(agent: AgentDir) -> None:
    if not agent.path.is_dir():
        return
    if (lock := agent.try_lock()) is None:
        raise Conflict(f"Agent {agent.name} runs inside another program, and was not stopped. End that program.")
    os.close(lock)


def shutdown(home: Home, format: str) -> int:
    client = Client(home)
    stopped: AgentStopped = {"was_running": True, "interrupted": []}
    dismiss(home)  # a daemon that has just crashed must not return
    if _answers(client):
        stopped["interrupted"] = client.shutdown()["interrupted"]
    else:
        stopped["was_running"] = _end_by_signal(home)
        keeper.dismiss(home)
    text = "The daemon stopped." if stopped["was_running"] else "No daemon is running."
    if not client.running():
        if left := _mark_all_stopped(home):
            text += f" These agents will stay stopped: {', '.join(left)}."
        if left or any(agent.memory_only for agent in home.agents(with_memory_only=True)):
            connect(home).shutdown()  # as in `stop`
    return _report(stopped, text, format)


def _answers(client: Client) -> bool:
    with suppress(DaemonUnreachable):
        return client.running()
    return False


def _end_by_signal(home: Home) -> bool:
    """Stop a daemon that has no socket, as Ctrl-C would. Return whether there was one."""
    import signal

    import psutil

    if not (process := find_daemon(home)):
        if folder_is_held(home):
            raise DeepWorkerError(
                f"A process holds {home.root} but does not answer, and it could not be identified as your daemon. "
                f"Nothing was stopped. Find it with `lsof {home.root}`, and end it with `kill -INT PID`."
            )
        return False
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGINT)  # psutil compares start times first, so a reused pid gets no signal
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise DeepWorkerError(f"The daemon, process {process.pid}, is still stopping. Run the command again.")
            time.sleep(0.02)
    return True


def _mark_all_stopped(home: Home) -> list[str]:
    """Return the agents that the next daemon would have started."""
    marked = []
    for agent in home.agents():
        with suppress(metadata.Unreadable):  # no daemon starts such an agent
            marked += [agent.name] * metadata.mark_stopped(agent)
    return marked


def status(home: Home, format: str) -> int:
    remote = RemoteDaemon(Client(home))
    try:
        remote.client.replace_older()
        health, agents = remote.health(), remote.agents()
        daemon = {key: value for key, value in health.items() if key in ("pid", "version", "socket", "port")}
        if problem := health["port_problem"]:
            note(f"Warning: {problem}")
    except DaemonGone:
        remote.client.refuse_unreachable()
        daemon, agents = None, [describe_stopped(home, agent) for agent in home.agents()]
    if format == "json":
        warnings = [text for text in (crash_loop(home), config_warning(home)) if text]
        return print_json({"daemon": daemon, "agents": agents} | ({"warnings": warnings} if warnings else {}))
    if daemon:
        out(f"The daemon is running: pid {daemon['pid']}, version {daemon['version']}, at {daemon['socket']}")
        if daemon["port"]:
            out(f"It also listens on http://127.0.0.1:{daemon['port']}")
    else:
        out(f"No daemon is running. {crash_loop(home) or ''}".strip())
    if agents:
        rows = [[a["name"], a["state"], model_name(a), a["dir"] or "-"] for a in agents]
        print_table(["AGENT", "STATE", "MODEL", "FOLDER"], rows)
    print_troubles(agents)
    return 0


def model_name(agent: Mapping[str, Any]) -> str:
    return ":".join(filter(None, [agent["provider"], agent["model"]])) or "-"


def describe_stopped(home: Home, agent: AgentDir) -> AgentStatus:
    """Describe an agent from its saved settings, as the daemon would."""
    shown = standing.describe_stopped(agent)
    try:
        if saved := metadata.load(agent):
            settings = Settings(saved.flags, saved.environment, config_in_force(home))
            shown |= {"dir": settings.dir, "provider": settings.provider, "model": settings.model}
    except DeepWorkerError as error:  # one damaged file must not hide the other agents
        note(f"Warning: {error}")
    return shown


def _report(stopped: AgentStopped, text: str, format: str) -> int:
    notes(stopped["interrupted"], _INTERRUPTED)
    return print_result(format, stopped, text)
