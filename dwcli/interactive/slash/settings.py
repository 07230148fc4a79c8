"""These slash commands change how the agent works: `/model`, `/effort`, `/config` and `/turn-ending`."""

from __future__ import annotations

from deep_worker.cli.agents import model_name
from deep_worker.cli.suggest import did_you_mean
from deep_worker.config import transcription
from deep_worker.config.file import variable
from deep_worker.config.providers import EFFORTS, PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.config.settings import Flags, split_model
from deep_worker.errors import Refused
from dwcli.commands.config import parse_setting, save_settings, service_of, set_setting, spelling
from dwcli.interactive.slash.base import BadArguments, SlashContext, agent_of, ask, subcommand, words


def model(chat: SlashContext, text: str) -> None:
    given = words(text)
    if not (flags := _choose(chat, [word for word in given if word != "--default"])):
        return chat.say(f"The model stays {model_name(chat.opened)}.", "dim")
    # Check before saving, so that a working thread is not left with a model that cannot be called.
    switched = chat.caller | {"flags": flags}
    problem = agent_of(chat).open(switched, chat.thread.id)["problem"]
    if problem and not chat.caller["env"].get(variable(flags["provider"], "API_KEY")):
        remedy = problem.replace("`dwcli config", "`/config").replace(" KEY`", "`")
        raise Refused(f"{remedy} The model stays {model_name(chat.opened)}.")
    opened = agent_of(chat).configure(switched, chat.thread.id)
    chat.switch(opened)
    chat.say(f"This thread now uses {model_name(opened)}{', from its next step' * chat.busy}.")
    if "--default" in given:
        save_settings(chat.thread.client.home, {"provider": opened["provider"], "model": opened["model"]})
        chat.say("Saved as the default in config.json.", "dim")
    return chat.say(opened["problem"], "yellow") if opened["problem"] else None


def _choose(chat: SlashContext, given: list[str]) -> Flags | None:
    if any(not word or word.startswith("-") for word in given):
        raise BadArguments
    provider = in_use = chat.opened["provider"]
    if given and (named := given[0].lower().removesuffix(":")) in PROVIDERS:
        provider, given = named, given[1:]
    elif len(given) == 1:
        return split_model({"provider": provider, "model": given[0]})
    from dwcli.setup.browser import choose_model

    current = chat.opened["model"] if provider == in_use else None
    chosen = chat.in_terminal(lambda: choose_model(provider, current, " ".join(given)))
    return {"provider": chosen[0], "model": chosen[1]} if chosen else None


def effort(chat: SlashContext, text: str) -> None:
    if (level := text.strip().lower()) not in (*EFFORTS, "default"):
        raise BadArguments
    changed = chat.caller | {"flags": {"effort": None if level == "default" else level}}
    opened = agent_of(chat).configure(changed, chat.thread.id)
    chat.switch(opened)
    chosen = "the default effort" if level == "default" else f"the effort {level}"
    chat.say(f"This thread now uses {chosen}{', from its next step' * chat.busy}.")


def config(chat: SlashContext, text: str) -> None:
    match text.split(None, 2):
        case [action, key, *value] if action.lower() == "set":
            _set(chat, spelling(key), unquoted("".join(value)))
        case given if text.lower() in ("", "show"):
            subcommand(chat, "config", [word.lower() for word in given])
        case _:
            raise BadArguments


def _set(chat: SlashContext, key: str, text: str) -> None:
    from dwcli.setup.guide import check_key

    if service := service_of(key):
        known = [*PROVIDERS, *SERVICES, transcription.SERVICE]
        if service not in known:
            raise Refused(f"There is no service {service[:20]!r}. {did_you_mean(service, known) or 'See /caps.'}")
        if text in ("", "-") and not (text := chat.in_terminal(lambda: ask(f"Key for {service}: ", hidden=True))):
            return chat.say("Nothing was changed.", "dim")
        if problem := check_key(service, parse_setting(key, text)):
            raise Refused(f"{problem}\nNothing was saved. To save it unchecked: dwcli config set apiKeys.{service} -")
    elif not text:
        raise Refused(f"{key} needs a value: /config set {key} VALUE")
    chat.in_terminal(lambda: set_setting(chat.thread.client.home, key, text))
    return chat.switch(agent_of(chat).open(chat.caller, chat.thread.id))


def unquoted(text: str) -> str:
    """The rest of the line is the value, so quotes are needless. People type them from habit."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def turn_ending(chat: SlashContext, text: str) -> None:
    subcommand(chat, "turn-ending", [chat.thread.agent, *words(text)])
