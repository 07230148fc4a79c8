"""Launch settings. Each is declared once, here."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from deep_worker.config import notify_urls, options
from deep_worker.config.binding import UNKNOWN, binding_of, without_login
from deep_worker.config.file import Config, Env, variable
from deep_worker.config.options import Option, whole_number
from deep_worker.config.paths import DEFAULT_AGENT
from deep_worker.config.providers import EFFORTS, PROVIDERS, Provider, find_provider, provider_name
from deep_worker.config.rule_syntax import in_workspace, listed_rules
from deep_worker.errors import Refused

# Flags hold only the settings that the user chose. The value None means "drop the saved value".
Flags = dict[str, Any]
ENVIRONMENT_ID = "DEEP_WORKER_ENVIRONMENT"  # names an environment that the daemon holds
PLAN_TOOL = "propose_plan"  # its approval ends --plan
LOST = "DEEP_WORKER_LOST"  # marks an environment of which only the saved part is left


def _limit(default: int, help: str, key: str, metavar: str = "CHARS") -> Option[int]:
    return Option(default, help, whole_number(100), metavar, config=f"limits.{key}")


def _seconds(default: float, help: str, key: str) -> Option[float]:
    return Option(default, help, options.seconds, "SECONDS", config=f"limits.{key}")


def _many(
    help: str,
    parse: Callable[[str], str],
    metavar: str,
    config: str = "",
    split: Callable[[str], list[str]] | None = None,
) -> Option[Sequence[str]]:
    return Option((), f"{help}; repeatable", parse, metavar, repeat=True, split=split, config=config)


class Settings:
    """These are the settings in force. A flag overrides the environment, which overrides `config.json`."""

    provider = Option(
        "anthropic", ", ".join(PROVIDERS), provider_name, "P",
        env="DEEP_WORKER_PROVIDER", config="provider",
    )  # fmt: skip
    model = Option[str | None](
        None, "a model id, or provider:model; for scripted, a script file", options.words, "M",
        env="DEEP_WORKER_MODEL", config="model",
    )  # fmt: skip
    base_url = Option[str | None](None, "the provider's address", options.url, "URL")
    local_servers = Option(
        "127.0.0.1:11434,127.0.0.1:8080,127.0.0.1:1234", "where --model local looks for a server, or none",
        options.words, "ADDRESSES", env="DEEP_WORKER_LOCAL_SERVERS", config="localServers",
    )  # fmt: skip
    dir = Option("", "the workspace (default: the current folder)", options.folder, "PATH")
    add_dir = _many("a further folder to work in", options.folder, "DIR")
    memory_only = Option(False, "keep no history past a stop", off="--use-sqlite")
    skip_permissions = Option(False, "ask for no approval", flags=("-sp", "--skip-permissions"))
    unattended = Option(False, "deny a call that would wait for approval, and go on", config="unattended")
    plan = Option(False, "change nothing until you accept the agent's plan")
    snapshots = Option(True, "record what the agent changes, for diff and undo", config="snapshots")
    confirm_shell = Option(True, "ask before a shell command, unless it only reads", config="confirmShell")
    system_prompt = Option("", "your own instructions for the agent", options.text_or_file, "TEXT|@FILE")
    output_schema = Option("", "a JSON schema that each answer must fit", options.json_schema, "FILE")
    max_steps = Option(50, "steps per turn; 0 is no limit", whole_number(0), "N", config="maxSteps")

    verify = _many("a command that must succeed before a turn completes", options.words, "COMMAND")
    verify_tries = Option(5, "how often a failed check goes back to the model", whole_number(0), "N")
    verify_timeout = Option[float](1800, "the time-out of each --verify command", options.seconds, "SECONDS")
    require_tool = Option(False, "fail a turn that ends without a turn-ending tool")
    fallback_model = _many(
        "a model to use while the first one is out", options.words, "M", "fallbackModel", options.at_commas
    )

    tool_mode = Option[str | None](
        None, "json, for a model with no tool calling; default: by the provider's list",
        options.one_of(("native", "json")), "native|json",
    )  # fmt: skip
    temperature = Option[float | None](
        None, "how freely the model samples, from 0 to 2", options.temperature, "T", config="temperature"
    )
    max_output_tokens = Option[int | None](
        None, "the most that one reply may take, with its reasoning", whole_number(16), "TOKENS",
        config="maxOutputTokens",
    )  # fmt: skip
    effort = Option[str | None](
        None, f"how much the model reasons: {', '.join(EFFORTS)}", options.one_of(EFFORTS), "LEVEL", config="effort"
    )
    web_search = Option[bool | None](
        None, "offer web_search, or refuse to start", flags=("--enable-web-search",), off="--disable-web-search"
    )
    fetch_private = Option(False, "let fetch_url reach private and local addresses")

    allow = _many("a call that needs no approval", options.rule, "RULE", "permissions.allow", listed_rules)
    ask = _many("a call that needs approval", options.rule, "RULE", "permissions.ask", listed_rules)
    deny = _many("a call that never runs", options.rule, "RULE", "permissions.deny", listed_rules)
    sandbox = Option(False, "run commands confined, without asking")
    sandbox_network = Option(
        False, "as --sandbox, and commands may use the network, in a container too",
        flags=("--container-network", "--sandbox-network"),
    )  # fmt: skip
    container = Option[str | None](None, "run commands in a container, without asking", options.image, "IMAGE")
    container_engine = Option[str | None](
        None, "podman, docker or a full path; default: the one that has the image", options.program, "PROGRAM",
        config="containerEngine",
    )  # fmt: skip
    cpus = Option[float | None](None, "the most CPUs that a container may use", options.positive, "N")
    memory = Option[str | None](None, "the most memory that a container may use", options.memory_size, "SIZE")
    pass_env = _many("a key's variable that commands may see", options.variable_name, "NAME", split=options.at_commas)
    budget = Option[float | None](None, "the most that a thread may spend", options.dollars, "USD", config="budget")
    daily_budget = Option[float | None](
        None, "the most that the agent may spend in a day", options.dollars, "USD", config="dailyBudget"
    )
    notify = Option(
        "", "gets JSON on stdin when a turn ends, fails, pauses or needs you", options.command, "COMMAND",
        config="notifyCommand",
    )  # fmt: skip
    notify_url = _many(
        "an ntfy topic, Slack, mail or other Apprise address to tell", notify_urls.parse, "URL", notify_urls.CONFIG_KEY
    )

    context_limit = Option[int | None](None, "the context window to assume", whole_number(1000), "TOKENS")
    history_memory = Option(False, "offer the history_memory tool", flags=("-m", "--history-memory"))
    semantic_model = Option(
        "Xenova/all-MiniLM-L6-v2", "the embedding model for search: a name, a folder, or off", options.words, "M",
        env="DEEP_WORKER_SEMANTIC_MODEL", config="semanticModel",
    )  # fmt: skip
    workspace_per_thread = Option(False, "each thread works in a folder of its own")
    template = Option[str | None](None, "fill each thread's folder from this one", options.folder, "DIR")
    conversations_dir = Option(
        ".conversations", "where threads' folders go, from the workspace", options.words, "PATH",
        config="conversationsDir",
    )  # fmt: skip

    worktree = Option(False, "each thread works in a git worktree and on a branch of its own")
    setup = Option("", "a command that prepares each new worktree", options.words, "COMMAND")
    worktrees_dir = Option(
        "~/.local/share/deep-worker/worktrees", "where worktrees go", options.absolute_path, "PATH",
        config="worktreesDir",
    )  # fmt: skip

    skills = _many("a further folder of skills", options.folder, "DIR")
    mcp_config = _many("a file of MCP servers", options.file, "FILE")
    hooks = _many("a file of hooks, in Claude Code's format", options.file, "FILE")
    tools = _many("Python functions to offer as tools", options.python_tools, "MODULE:ATTR")
    turn_ending_tool = _many("a tool whose success ends the turn", options.turn_ending_spec, "NAME[:FIELD]")

    max_stdout = _limit(10_000, "stdout given to the model", "maxStdout")
    max_stderr = _limit(5_000, "stderr given to the model", "maxStderr")
    max_output = _limit(5_000_000, "output kept from one command", "maxOutput", "BYTES")
    max_result = _limit(50_000, "one file read, or any other tool result", "maxResult")
    command_timeout = _seconds(30, "a command's time-out", "commandTimeout")
    max_command_timeout = _seconds(600, "the longest time-out that the model may ask for", "maxCommandTimeout")
    mcp_timeout = _seconds(120, "an MCP call's time-out", "mcpTimeout")
    max_hops = Option(20, "mails in one chain between agents", whole_number(1), "N", config="limits.maxHops")
    max_repeats = Option(
        8, "equal calls with equal results before a pause; 0 is no limit", whole_number(0), "N",
        config="limits.maxRepeats",
    )  # fmt: skip
    idle_timeout = _seconds(300, "how long a model may stay silent before a retry", "idleTimeout")
    max_retries = Option[int | None](
        None, "retries of a failed model request; default: wait for up to a day", whole_number(0), "N",
        config="limits.maxRetries",
    )  # fmt: skip

    def __init__(self, flags: Flags | None = None, env: Env | None = None, config: Config | None = None) -> None:
        env, config = env or {}, config or Config()
        from_file = {o.name: config.get(o.config) for o in OPTIONS.values() if o.config}
        from_env = {o.name: env.get(o.env) for o in OPTIONS.values() if o.env}
        values: Flags = {}
        for layer in (_parsed(from_file, "config"), _parsed(from_env, "env"), flags or {}):
            values = overlay(values, layer)
        self.__dict__.update(values)
        self.row = _row(self.provider)
        self.__dict__["model"] = self.model or self.row.default_model
        self.__dict__["base_url"] = self.base_url or config.address(self.provider, env)
        # From here on, `sandbox` says that commands are confined, whether by bubblewrap or by a container.
        self.__dict__["sandbox"] = self.sandbox or self.sandbox_network or bool(self.container)
        if self.verify or self.budget:  # these bound the turn in a better way
            self.__dict__.setdefault("max_steps", 0)
        if self.allow:
            self.__dict__["allow"] = in_workspace(self.allow, self.dir)
        self.env, self.config = env, config  # for the keys of other services; neither is ever saved
        self.key_service = self.row.key_from or self.provider  # the provider whose API key is used
        self.key_address = self.base_url or config.address(self.key_service, env)
        self.api_key = config.api_key(self.key_service, env, self.key_address)

    def add_rules(self, verdict: str, rules: Iterable[str]) -> None:
        """Add rules from a source that is never saved with the agent."""
        self.__dict__[verdict] = list(dict.fromkeys([*getattr(self, verdict), *rules]))

    def workspace(self, thread_id: str) -> str:
        """Return the folder that a thread works in."""
        if not self.workspace_per_thread:
            return self.dir
        return os.path.normpath(os.path.join(self.dir, os.path.expanduser(self.conversations_dir), thread_id))

    def workspace_problem(self) -> str | None:
        if os.path.isdir(self.dir):
            return None
        return f"The workspace {self.dir} is gone. Restore it, or choose another with --dir."

    def model_problem(self, agent: str = "NAME", thread: str = "ID") -> str | None:
        """Explain why no model can be called, and how to fix that. Return None if one can be called."""
        service = self.key_service
        renew = f"run `dwcli resume {thread} --this-shell`"
        if agent != DEFAULT_AGENT:  # whose threads each have an environment of their own
            renew = f"run `deep-worker {agent} --restart`"
        if problem := self._environment_problem(thread, renew):
            return problem
        if self.row.needs_key and not self.api_key:
            where = f", then {renew}" if ENVIRONMENT_ID in self.env else ""
            return (
                f"No API key for {service}. Run `dwcli setup` or `dwcli config set apiKeys.{service} KEY`, "
                f"or set {variable(service, 'API_KEY')}{where}."
            )
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            return (
                f"The API key for {service} contains a line break or another character that no key has. "
                f"Copy it again, and run `dwcli config set apiKeys.{service} KEY`."
            )
        if not self.model:
            return f"No model is chosen for {self.provider}. Run `dwcli config set model NAME`, or pass --model."
        if self.row.uses_http and not (self.base_url or self.row.cloud or self.row.managed):
            return f"No server address. Run `dwcli config set baseUrls.{self.provider} URL`, or pass --base-url."
        return None

    def _environment_problem(self, thread: str, renew: str) -> str | None:
        """Explain a key that was lost with the environment, or that may not go to this address."""
        name, address = variable(self.key_service, "API_KEY"), without_login(self.key_address)
        bound = binding_of(name, self.env)
        needed = (*self.pass_env, *self.row.credential_variables)
        lost = [n for n in needed if n not in self.env and binding_of(n, self.env)]
        if bound and not self.api_key and name in self.env:
            return (
                f"{name} came with another address, so it is not sent to {address}. From a shell that has the key "
                f"for that address, run `dwcli resume {thread} --this-shell --base-url {address}`."
            )
        if bound and not self.api_key and (bound.fingerprint != UNKNOWN or self.row.needs_key):
            lost.insert(0, f"{name} for {address}")
        if not lost:
            return None
        same = (
            ""
            if bound and bound.fingerprint == UNKNOWN
            else f"From a shell that has the same, run `dwcli resume {thread}`. "
        )
        if self.base_url != self.config.address(self.provider, {}):
            renew = f"{renew.removesuffix('`')} --base-url {address}`"
        return f"It lacks {' and '.join(lost)}, which is never saved. {same}To give it a new one, {renew}."


OPTIONS: dict[str, Option[Any]] = {name: o for name, o in vars(Settings).items() if isinstance(o, Option)}


def _row(provider: str) -> Provider:
    if not (row := find_provider(provider)):
        raise Refused(f"The provider {provider} is gone. Install its plugin again, or choose another with --provider.")
    return row


def parse_value(option: Option[Any], value: Any) -> Any:
    """Check a value from `config.json` or the environment as its flag would be checked."""
    parse = option.parse or options.boolean
    if option.split and isinstance(value, str):
        value = option.split(value)
    if option.repeat:
        return [parse(str(item)) for item in (value if isinstance(value, list) else [value])]
    return parse(value if isinstance(value, str) else json.dumps(value))


def _parsed(raw: dict[str, Any], origin: str) -> Flags:
    values = {}
    for name, value in raw.items():
        if value is not None and value != "":
            try:
                values[name] = parse_value(OPTIONS[name], value)
            except ValueError as error:
                where = f"config.json: {OPTIONS[name].config}" if origin == "config" else OPTIONS[name].env
                raise Refused(f"{where}: {error}.") from None
    return split_model(values)


def split_model(flags: Flags) -> Flags:
    """Turn `provider:model` into its two settings. Other colons, as in `llama3:8b`, are the model's."""
    provider, colon, model = (flags.get("model") or "").partition(":")
    if (row := (find_provider if colon else PROVIDERS.get)(provider.lower())) and (colon or row.managed):
        return flags | {"provider": provider.lower(), "model": model or None}
    return flags


def merge(saved: Flags, given: Flags) -> Flags:
    """Apply new flags to the saved ones, as at a restart. A new list replaces the whole saved list."""
    if given.get("provider") and given["provider"] != saved.get("provider", given["provider"]):
        # Another provider's model and address would be wrong, and would send it the wrong key.
        saved = {name: value for name, value in saved.items() if name not in ("model", "base_url")}
    if given.get("sandbox") is False:
        given = given | {"sandbox_network": False}
    elif saved.get("sandbox_network") and given.get("sandbox_network") is False:
        given = given | {"sandbox": True}  # closing the network must not open everything else
    return {name: value for name, value in (saved | given).items() if value is not None}


def switch_provider(provider: str, given: Flags) -> Flags:
    """If `given` switches away from `provider`, add flags that drop the old model and address."""
    return {"model": None, "base_url": None} | given if given.get("provider") not in (None, provider) else given


def overlay(below: Flags, above: Flags) -> Flags:
    """Apply more specific settings over general ones. Rules are combined, so that a deny rule is never lost."""
    lists = (name for name in ("allow", "ask", "deny") if below.get(name) and above.get(name))
    return merge(below, above) | {name: list(dict.fromkeys([*below[name], *above[name]])) for name in lists}


def resolve_script_path(flags: Flags, cwd: str, provider: str) -> Flags:
    """Make a script's path absolute, since the daemon does not run in the caller's folder."""
    if _row(provider).wire == "script" and flags.get("model"):
        return flags | {"model": os.path.normpath(os.path.join(cwd, os.path.expanduser(flags["model"])))}
    return flags


def describe(flags: Flags) -> list[str]:
    """Describe settings as command-line flags, for use in messages."""
    described = []
    for name, value in flags.items():
        option = OPTIONS[name]
        if value is None or value is False:
            described.append((value is False and option.off) or f"--no-{option.flag[2:]}")
        elif value is True:
            described.append(option.flag)
        else:
            for item in value if option.repeat else [value]:
                text = str(item)
                short = text if len(text) <= 120 and "\n" not in text else text[:40].split("\n")[0] + "…"
                described.append(f"{option.flag} {short!r}" if " " in short else f"{option.flag} {short}")
    return described
