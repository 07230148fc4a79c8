"""`attach` chooses the agent, runs `setup` if there is no model, and opens the chat."""

from __future__ import annotations

import os
import shlex

from deep_worker.cli.flags import Parser, add_launch_flags, caller, launch_flags, without_model
from deep_worker.cli.local import add_yes, prepare_local
from deep_worker.cli.output import note, one_line
from deep_worker.cli.suggest import SUBCOMMANDS, did_you_mean
from deep_worker.client.answers import OpenedThread
from deep_worker.client.routes import RemoteAgent, RemoteDaemon
from deep_worker.client.transport import Client
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import DEFAULT_AGENT, Home, check_agent_name, unknown_agent
from deep_worker.config.settings import Flags, Settings, switch_provider
from deep_worker.errors import NotFound, Refused
from deep_worker.store import metadata

_OTHER_MODELS = (
    "For another provider or a local server: `dwcli config set model PROVIDER:MODEL`, "
    "such as ollama:qwen3 or deepseek:deepseek-flash."
)


def attach_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("words", nargs="*", metavar="AGENT")
    parser.add_argument("--new", action="store_true", help="open a fresh thread, and leave the main thread as it is")
    add_yes(parser)
    add_launch_flags(parser)
    args = parser.read(argv)
    flags, client = launch_flags(args), Client(Home())
    terminal = os.isatty(0) and os.isatty(1)
    named = _named_agent(client, args.words) if args.words else None
    running = {} if named else _running_agents(client)
    if not running and named in (None, DEFAULT_AGENT):
        settings = Settings(flags, os.environ, config_in_force(client.home))
        problem = settings.model_problem()
        if problem and not terminal and not named:
            return _show_demo(problem)
        # If the agent has threads, this folder's thread may have its own model, so `attach` asks the daemon first.
        if problem and terminal and not client.home.agent(DEFAULT_AGENT).database.exists():
            if not (chosen := _set_up(client.home, flags)):
                return 0
            flags = without_model(flags, settings.provider, chosen)
    if not terminal:
        raise Refused('Attaching needs a terminal. From a script, use: dwcli run [--agent A] "TASK"')
    if not (agent := named or _pick(running, flags.get("dir") or os.path.realpath(caller()["cwd"]))):
        return 0
    flags = prepare_local(client.home, flags, args.yes, agent)
    client.ensure_daemon()
    return attach(client, agent, "new" if args.new else "main", flags)


def setup_command(parser: Parser, argv: list[str]) -> int:
    parser.read(argv)
    if not (os.isatty(0) and os.isatty(1)):
        raise Refused(
            "Setup needs a terminal. From a script, use `dwcli config set apiKeys.PROVIDER -`, "
            "which reads the key from stdin, and `dwcli config set model PROVIDER:MODEL`."
        )
    from dwcli.setup.guide import guide

    if not guide(Home()):
        return 1
    note("Next: run `dwcli` in the folder that you want to work in.")
    return 0


def attach(client: Client, agent: str, target: str, flags: Flags) -> int:
    from dwcli.interactive.chat import TerminalChat
    from dwcli.setup.panel import print_panel

    opened = _open(client, agent, target, flags)
    if opened["problem"] and (chosen := _set_up(client.home, flags | {"provider": opened["provider"]})):
        opened = _open(client, agent, opened["thread_id"], {})
        if opened["problem"] or any(opened.get(name) != value for name, value in chosen.items()):
            opened = _open(client, agent, opened["thread_id"], switch_provider(opened["provider"], chosen))
    print_panel(client.home, dict(opened))
    if opened["problem"]:
        note(f"Warning: {opened['problem']}")
    return TerminalChat(client, opened, caller(), flags, apart=target == "new").run()


def _open(client: Client, agent: str, target: str, flags: Flags) -> OpenedThread:
    remote = RemoteAgent(client, agent)
    return remote.configure(caller(flags), target) if flags else remote.open(caller(), target)


def _set_up(home: Home, flags: Flags) -> Flags | None:
    from dwcli.setup.guide import guide

    note("No model is set up yet.")
    return guide(home, flags)


def _named_agent(client: Client, words: list[str]) -> str:
    known = [agent.name for agent in client.home.agents(with_memory_only=client.running())]
    first, typed = words[0], " ".join(words)
    if first in (DEFAULT_AGENT, *known):
        if len(words) > 1:
            raise Refused(f"To give it a task, use: dwcli run --agent {first} {_quoted(' '.join(words[1:]))}")
        return first
    hint = did_you_mean(first, [*SUBCOMMANDS.split(), *known])
    if len(typed.split()) > 1:
        raise Refused(f"That is no command or agent. {hint}".strip() + f" To run a task: dwcli run {_quoted(typed)}")
    check_agent_name(first)
    unknown = f"There is no command or agent {first!r}. {hint}" if hint else unknown_agent(first, known)
    raise NotFound(f"{unknown}\nFor the commands, see: dwcli help")


def _quoted(task: str) -> str:
    return shlex.quote(task) if task == one_line(task) else '"TASK"'


def _running_agents(client: Client) -> dict[str, tuple[str, str]]:
    """Return the state and folder of each named agent that runs, or that will run once a crashed daemon is back."""
    found: dict[str, tuple[str, str]]
    if client.running():
        agents = RemoteDaemon(client).agents()
        found = {a["name"]: (a["state"], a["dir"] or "") for a in agents if a["state"] != "stopped"}
    else:
        saved = {agent.name: metadata.load(agent) for agent in client.home.agents()}
        found = {name: ("", it.flags.get("dir", "")) for name, it in saved.items() if it and it.running}
    return {name: facts for name, facts in found.items() if name != DEFAULT_AGENT}


def _pick(running: dict[str, tuple[str, str]], here: str) -> str | None:
    """Ask, unless there is no named agent, or only one and it works in this folder."""
    local = [name for name, (_, folder) in running.items() if folder == here]
    if len(running) == len(local) <= 1:
        return next(iter(running), DEFAULT_AGENT)
    from dwcli.setup.picker import Row, pick

    rows = [
        Row(name, [name, state, "in this folder" if folder == here else f"in {folder or 'an unknown folder'}"])
        for name, (state, folder) in (running | {DEFAULT_AGENT: ("", here)}).items()
    ]
    # Those of this folder come first, so that a hasty Enter never leads to another.
    return pick("Attach to which agent?", sorted(rows, key=lambda row: row.value not in (*local, DEFAULT_AGENT)))


def _show_demo(problem: str) -> int:
    from dwcli.commands.demo import play

    note("No model is set up yet, so here is the demo.\n")
    play()
    note(f"\nTo use a real model: {problem}\n{_OTHER_MODELS}")
    return 0
