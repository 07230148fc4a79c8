"""Both commands parse their arguments with these helpers. The launch flags come from `settings.OPTIONS`."""

from __future__ import annotations

import argparse
import os
import re
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NoReturn

from deep_worker.cli.suggest import did_you_mean
from deep_worker.config.options import Option
from deep_worker.config.paths import Home
from deep_worker.config.settings import OPTIONS, Flags, parse_value, split_model
from deep_worker.errors import Refused

if TYPE_CHECKING:
    from deep_worker.client.routes import CallerBody

_PREFIX = "launch_"  # keeps launch flags apart from a command's own
_OF_SEVERAL_WORDS = ("TIME", "INTERVAL", "SECONDS", "USD", "SIZE")  # as in `tomorrow 9am` or `30 minutes`


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, usage: str | None = None, description: str | None = None, examples: str = "") -> None:
        self._declared: dict[str, argparse.Action] = {}  # by flag, with the first operand under ""
        # Without a width, argparse imports shutil to find one, even when it prints no help.
        width = max(os.get_terminal_size(1).columns - 2, 40) if os.isatty(1) else 100
        formatter = partial(argparse.RawDescriptionHelpFormatter, width=width)
        super().__init__(prog, usage, description, allow_abbrev=False, formatter_class=formatter)
        self._examples = examples

    def format_help(self) -> str:
        """Put the examples before the flags, which may fill several screens."""
        head, blank, rest = super().format_help().partition(f"{self.description}\n")
        examples = "".join(f"  {line}\n" for line in self._examples.splitlines())
        return head + blank + f"\nexamples:\n{examples}" * bool(examples) + rest

    def add_argument(self, *names: str, group: Any = None, **how: Any) -> argparse.Action:
        """Declare a group's arguments here too, since argparse has no public way to list them."""
        action: argparse.Action = (group.add_argument if group else super().add_argument)(*names, **how)
        for flag in action.option_strings or [""]:
            self._declared.setdefault(flag, action)
        return action

    def add_format(self, *more: str) -> None:
        choices = ("text", "json", *more)
        self.add_argument("--format", type=str.lower, choices=choices, default="text", help="default: text")

    def read(self, argv: list[str]) -> argparse.Namespace:
        """Parse arguments in which flags and operands may come in any order."""
        # allow_abbrev=False covers only flags with two dashes, but a mistyped -s must not be read as -sp.
        starts = {flag[:2] for flag in self.flags()} - {"--"}
        for word in takewhile(lambda word: word != "--", argv):
            if word[:2] in starts and " " not in word and word.partition("=")[0] not in self._declared:
                self.error(f"unrecognized arguments: {word}")
        # A leading space keeps a text such as "-m is broken" from being read as -m.
        argv = [f" {word}" if word[:2] in starts and " " in word.partition("=")[0] else word for word in argv]
        return self.parse_intermixed_args(argv)

    def parse(self, argv: list[str], *more_formats: str) -> argparse.Namespace:
        """Add --format, and read the arguments."""
        self.add_format(*more_formats)
        return self.read(argv)

    def refuse_spill(self, argv: list[str], task: list[str]) -> None:
        """Refuse `--at tomorrow 9am "TASK"` and `--deny A B "TASK"`, where a part of a value would join the task."""
        for flag, word in zip(argv, argv[2:], strict=False):
            if len(task) < 2 or word not in task or not (action := self._declared.get(flag)):
                continue
            if _begins_a_sentence(word, action):
                continue
            beside_quoted = any(other != word and (" " in other or other == "-") for other in (task[0], task[-1]))
            of_a_time = action.metavar not in ("USD", "SIZE") and (
                word[:1].isdigit() or word.lower() in ("am", "pm", "at")
            )
            if action.metavar in _OF_SEVERAL_WORDS and (beside_quoted or of_a_time):
                remedy = "Put a value of several words in quotes"
            elif (action.help or "").endswith("repeatable") and beside_quoted:
                remedy = f"For another value, give {flag} again"
            else:
                continue
            self.error(f"What follows the value of {flag} would join the task. {remedy}, and quote the whole task")

    def add_thread(self) -> None:
        self.add_argument("id", metavar="ID", help="a thread")
        self.add_argument("--agent", metavar="A", help="look among this agent's threads only")

    def flags(self) -> list[str]:
        return [flag for flag in self._declared if flag]

    def choices_after(self, flag: str) -> list[str] | None:
        """Return the choices of a flag, or for "" of the first operand. None means that it takes no value."""
        action = self._declared.get(flag)
        return list(action.choices or ()) if action and action.nargs != 0 else None

    def error(self, message: str) -> NoReturn:
        stray = message.partition("unrecognized arguments: ")[2].split()
        flag = next((word.partition("=")[0] for word in stray if word.startswith("-")), "")
        hint = flag and did_you_mean(flag, self.flags())
        raise Refused(" ".join(filter(None, [f"{message.rstrip('.')}.", hint, f"See: {self.prog} --help"])))


def _begins_a_sentence(word: str, action: argparse.Action) -> bool:
    """A capital shows that, except in the name of a file, of a tool in a rule, or of a day."""
    is_name = os.path.lexists(word) or (action.metavar in ("RULE", "TIME") and " " not in word)
    return bool(re.match(r"[A-Z][a-z]+:?( |$)", word)) and not is_name


def add_launch_flags(parser: Parser) -> None:
    section = parser.add_argument_group("launch flags", "Each --X has a --no-X that undoes it.")
    for option in OPTIONS.values():
        shared: dict[str, Any] = {"dest": _PREFIX + option.name, "default": argparse.SUPPRESS}
        shared["group"] = section.add_mutually_exclusive_group()
        kind: dict[str, Any] = {"action": "store_true"}
        if option.parse:
            action = "extend" if option.repeat else "store"
            kind = {"action": action, "type": partial(_parse_flag, option), "metavar": option.metavar}
        parser.add_argument(*option.flags, help=option.help, **kind, **shared)
        shared["action"] = "store_const"
        # None drops the saved value. A switch with two states is turned off instead, whatever the config says.
        undone = None if option.parse or option.default is None else False
        undoing = [f"--no-{flag.lstrip('-')}" for flag in option.flags]
        parser.add_argument(*undoing, help=argparse.SUPPRESS, const=undone, **shared)
        if option.off:
            parser.add_argument(option.off, help=f"the opposite of {option.flag}", const=False, **shared)
            parser.add_argument(f"--no-{option.off[2:]}", help=argparse.SUPPRESS, const=None, **shared)


def launch_flags(args: argparse.Namespace) -> Flags:
    """Return only the launch flags that the user gave."""
    given = {k.removeprefix(_PREFIX): v for k, v in vars(args).items() if k.startswith(_PREFIX)}
    flags = split_model(given)
    if given.get("provider") and given["provider"] != flags["provider"]:
        raise Refused(
            f"--provider {given['provider']} and --model {given['model']} name different providers. Drop one."
        )
    if flags.get("notify_url"):
        from deep_worker.notify.addresses import with_names

        return with_names(Home(), flags)
    return flags


def without_model(flags: Flags, provider: str, chosen: Flags) -> Flags:
    """Drop the model flags, because the choice that the user just made replaces them."""
    dropped = ("provider", "model") if chosen["provider"] == provider else ("provider", "model", "base_url")
    return {name: value for name, value in flags.items() if name not in dropped}


def caller(flags: Flags | None = None) -> CallerBody:
    """Describe this shell to the daemon: its folder, its environment and the launch flags."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise Refused("The current folder no longer exists. Change to another one.") from None
    return {"cwd": cwd, "env": dict(os.environ), "flags": flags or {}}


def _parse_flag(option: Option[Any], text: str) -> Any:
    try:
        return parse_value(option, text)
    except ValueError as error:  # argparse would drop its message
        raise argparse.ArgumentTypeError(str(error)) from None
