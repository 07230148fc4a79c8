"""The table of `dwcli`'s subcommands, each imported only when it is used."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from deep_worker.cli import remote
from deep_worker.cli.flags import Parser
from deep_worker.config.paths import Home
from deep_worker.errors import Refused


class Subcommand(NamedTuple):
    """`dwcli.commands.<module>.<name>_command(parser, argv)` runs it and returns the exit code."""

    module: str
    arguments: str
    summary: str


COMMANDS = {
    "attach": Subcommand("attach", "[AGENT]", "talk to an agent; `dwcli [AGENT]` does the same"),
    "run": Subcommand("turns", "TASK", "run one turn and print the answer; - reads the task from stdin"),
    "wait": Subcommand("turns", "ID", "wait for a thread's turn and print the answer"),
    "resume": Subcommand("turns", "ID", "attach to a thread, and go on if it is paused"),
    "interrupt": Subcommand("turns", "ID", "end a thread's turn"),
    "diff": Subcommand("changes", "ID", "show what a thread has changed, as a patch"),
    "undo": Subcommand("changes", "ID", "take back a thread's changes to files, and keep your own"),
    "redo": Subcommand("changes", "ID", "take back the last undo"),
    "approvals": Subcommand("approvals", "", "list the calls that wait for approval"),
    "approve": Subcommand("approvals", "ID", "let a call run"),
    "deny": Subcommand("approvals", "ID [REASON]", "refuse a call, and tell the model why"),
    "answer": Subcommand("approvals", "ID TEXT", "answer an agent's question"),
    "turn-ending": Subcommand("turn_ending", "AGENT [SPEC...]", "show, or replace and save, turn-ending tools"),
    "list": Subcommand("threads", "", "list threads, newest first"),
    "history": Subcommand("threads", "[ID]", "print a thread; default: the latest"),
    "search": Subcommand("threads", "TEXT", "search every agent's threads"),
    "replay": Subcommand("transcripts", "ID", "show each step's thought, action, result and time"),
    "fork": Subcommand("transcripts", "ID", "copy a thread, up to a step, into a new one"),
    "worktrees": Subcommand("worktrees", "", "list the threads' worktrees, and whether they are merged"),
    "merge": Subcommand("worktrees", "ID", "bring the work in a thread's worktree into your checkout"),
    "export": Subcommand("transcripts", "ID", "write a thread or its answer as Markdown, HTML, PDF and more"),
    "summarize": Subcommand("turns", "ID", "move a thread's older messages out of the model's context"),
    "rm": Subcommand("threads", "ID", "remove a thread"),
    "prune": Subcommand("threads", "DATE", "remove what is older than a date, or an age such as 30d"),
    "storage": Subcommand("storage", "", "show what takes the room in the state folder"),
    "backup": Subcommand("storage", "PATH", "copy the state folder, also while agents work"),
    "agents": Subcommand("agents", "", "show who is working, who is waiting, and the spend"),
    "schedule": Subcommand("schedule", "add TASK | list | rm ID | …", "have an agent start work by itself"),
    "notify": Subcommand("notify", "test [URL...]", "send a test message to each address of --notify-url"),
    "acp": Subcommand("editors", "", "serve an editor, over the Agent Client Protocol"),
    "web": Subcommand("web", "", "open the dashboard in a browser"),
    "member": Subcommand("members", "add NAME | list | rm NAME", "share this daemon with a team"),
    "models": Subcommand("models", "[FILTER]", "list a provider's models, with context size and prices"),
    "caps": Subcommand("caps", "", "list the capabilities, and the key that each needs"),
    "trust": Subcommand("trust", "[DIR]", "review and load a workspace's hooks, allow rules and .mcp.json"),
    "setup": Subcommand("attach", "", "choose a provider, a key and a model"),
    "usage": Subcommand("usage", "", "show spend and cache hits by agent, day and thread"),
    "audit": Subcommand("audit", "", "list every call with effects, who allowed it, and what came of it"),
    "config": Subcommand("config", "show | set KEY VALUE", "show or change config.json"),
    "mcp": Subcommand("mcp", "add NAME ... | list | get|rm|login|logout NAME", "keep and sign in to MCP servers"),
    "demo": Subcommand("demo", "", "watch a scripted agent survive a crash; needs no key"),
    "completion": Subcommand("completion", "bash | zsh | fish", "print the script for Tab completion"),
    "help": Subcommand("about", "[COMMAND]", "show the commands, or one command's flags"),
    "version": Subcommand("about", "", "show the version"),
}
_EXAMPLES = {
    "attach": "dwcli my_agent\ndwcli --new\ndwcli --model ollama:qwen3",
    "run": 'dwcli run "Why does the build fail?"\ndwcli run --continue "Fix it"\n'
    'git diff | dwcli run "Review this" > review.md',
    "wait": 'dwcli wait $(dwcli run --detach --sandbox "Upgrade the dependencies")',
    "resume": "dwcli resume 3f2a --budget 5",
    "diff": "dwcli diff 3f2a --stat\ndwcli diff 3f2a --turn 2 > turn.patch",
    "undo": "dwcli undo 3f2a --dry-run\ndwcli undo 3f2a --to 0 --keep docs",
    "approve": "dwcli approve 3f2a --always",
    "deny": "dwcli deny 3f2a use the staging database",
    "answer": "dwcli answer 3f2a dark green",
    "turn-ending": "dwcli turn-ending filer tracker__file_report:filed",
    "list": "dwcli list --agent reviewer --format json",
    "search": """dwcli search '"connection refused" postgres'""",
    "fork": "dwcli fork 3f2a --at 4",
    "export": "dwcli export 3f2a --as html > thread.html",
    "prune": "dwcli prune 30d --dry-run",
    "backup": "dwcli backup ~/backups/agents-$(date +%F)",
    "schedule": 'dwcli schedule add --agent triage --every 30m "Label the new issues"\n'
    'dwcli schedule add --agent digest --cron "30 9 * * mon-fri" "Sum up the commits since the last digest"\n'
    "dwcli schedule pause 3f2a",
    "acp": "dwcli acp --model ollama:qwen3 --sandbox",
    "member": "dwcli member add ada --role operator\ndwcli member add sam --role viewer --agent reviewer",
    "models": "dwcli models --provider openrouter coder",
    "usage": "dwcli usage --days 7",
    "audit": "dwcli audit --since 7d\ndwcli audit --agent reviewer --format csv > audit.csv",
    "config": "dwcli config set apiKeys.exa - < key.txt\ndwcli config set permissions.allow 'execute(git status*)'",
    "mcp": "dwcli mcp add --scope user time -- uvx mcp-server-time\n"
    "dwcli mcp add --transport http notes https://example.com/mcp -H 'Authorization: Bearer ${NOTES_TOKEN}'",
    "completion": 'eval "$(dwcli completion bash)"    # in ~/.bashrc; for zsh, after compinit\n'
    "dwcli completion fish | source",
}
_DAEMON_ACTIONS = ("doctor", "status", "shutdown", "stop")  # these are flags of the deep-worker command
_ALIASES = {"summarise": "summarize", "-h": "help", "--help": "help", "--version": "version"}


def here_or_there(argv: list[str]) -> int:
    if argv == [remote.FAR_END]:
        from deep_worker.cli.remote.holder import serve

        return serve()
    choice, argv = remote.choose(argv)
    name = _ALIASES.get(argv[0], argv[0]) if argv else ""
    name = name if name in COMMANDS else "attach"
    all_hosts = name == "agents" and "--all-hosts" in argv
    if choice and choice.by_flag and all_hosts:
        raise Refused("--all-hosts asks every host in config.json, so it goes with neither --host nor --via.")
    # A shell asks for its completion script at every start, which must not wait for a server.
    if not choice or all_hosts or (name == "completion" and not choice.by_flag and "--words" not in argv):
        return dispatch(argv)
    if name == "web":
        from dwcli.commands.web import web_command

        return web_command(_parser(name), argv[1:], choice)
    from deep_worker.cli.remote.client import run

    signs_in = argv[:2] == ["mcp", "login"]
    reads_stdin = name in ("run", "acp") or "-" in argv or signs_in
    takes_keys = (name in ("attach", "resume", "setup") and os.isatty(1)) or (signs_in and os.isatty(2))
    return run(choice, "dwcli", argv, reads_stdin, takes_keys)


def dispatch(argv: list[str]) -> int:
    name = _ALIASES.get(argv[0], argv[0]) if argv else ""
    if (word := name.lstrip("-")) in _DAEMON_ACTIONS and not Home().agent(word).metadata.exists():
        raise Refused(f"Did you mean: deep-worker --{word}")
    name, argv = (name, argv[1:]) if name in COMMANDS else ("attach", argv)
    return handler(name)(_parser(name), argv)


def _parser(name: str) -> Parser:
    command = COMMANDS[name]
    usage = f"dwcli {name} [flags] {command.arguments}"
    return Parser(f"dwcli {name}", usage, command.summary, _EXAMPLES.get(name, ""))


def handler(name: str) -> Callable[[Parser, list[str]], int]:
    module = import_module(f"dwcli.commands.{COMMANDS[name].module}")
    function: Callable[[Parser, list[str]], int] = getattr(module, f"{name.replace('-', '_')}_command")
    return function
