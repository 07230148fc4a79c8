"""Both commands parse their arguments with these helpers. The launch flags come from `settings.OPTIONS`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from deep_worker.cli.suggest import did_you_mean
from deep_worker.config.settings import OPTIONS, Flags, split_model
from deep_worker.errors import Refused

if TYPE_CHECKING:
    from deep_worker.client.routes import CallerBody

_PREFIX = "launch_"  # keeps launch flags apart from a command's own


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Without a width, argparse imports shutil to find one, even when it prints no help.
        super().__init__(prog, width=max(os.get_terminal_size(1).columns - 2, 40) if os.isatty(1) else 100)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, usage: str | None = None, description: str | None = None, examples: str = "") -> None:
        super().__init__(prog, usage, description, allow_abbrev=False, formatter_class=_Formatter)
        self._examples = examples

    def format_help(self) -> str:
        """Put the examples before the flags, which may fill several screens."""
        head, blank, rest = super().format_help().partition(f"{self.description}\n")
        examples = "".join(f"  {line}\n" for line in self._examples.splitlines())
        return head + blank + f"\nexamples:\n{examples}" * bool(examples) + rest

    def parse(self, argv: list[str], *more_formats: str) -> argparse.Namespace:
        """Add --format, and parse arguments in which flags and operands may come in any order."""
        add_format(self, *more_formats)
        return self.parse_intermixed_args(argv)

    def add_thread(self) -> None:
        self.add_argument("id", metavar="ID", help="a thread")
        self.add_argument("--agent", metavar="A", help="look among this agent's threads only")

    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def choices_after(self, flag: str) -> list[str] | None:
        """Return the choices of a flag, or for "" of the first operand. None means that it takes no value."""
        action = self._option_string_actions.get(flag) if flag else next(iter(self._get_positional_actions()), None)
        return list(action.choices or ()) if action and action.nargs != 0 else None

    def error(self, message: str) -> NoReturn:
        stray = message.partition("unrecognized arguments: ")[2].split()
        flag = next((word.partition("=")[0] for word in stray if word.startswith("-")), "")
        hint = flag and did_you_mean(flag, self.flags())
        raise Refused(" ".join(filter(None, [f"{message.rstrip('.')}.", hint, f"See: {self.prog} --help"])))

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        # allow_abbrev=False covers only flags with two dashes, but a mistyped -s must not be read as -sp.
        return []


def add_format(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument(
        "--format", type=str.lower, choices=("text", "json", *more), default="text", help="default: text"
    )


def add_launch_flags(parser: argparse.ArgumentParser) -> None:
    section = parser.add_argument_group("launch flags", "Each --X has a --no-X that undoes it.")
    for option in OPTIONS.values():
        either = section.add_mutually_exclusive_group()
        shared: dict[str, Any] = {"dest": _PREFIX + option.name, "default": argparse.SUPPRESS}
        if option.parse:
            either.add_argument(
                *option.flags,
                action="append" if option.repeat else "store",
                type=_keep_error_message(option.parse),
                metavar=option.metavar,
                help=option.help,
                **shared,
            )
        else:
            either.add_argument(*option.flags, action="store_true", help=option.help, **shared)
        shared["action"] = "store_const"
        # None drops the saved value. A switch with two states is turned off instead, whatever the config says.
        undone = None if option.parse or option.default is None else False
        undoing = [f"--no-{flag.lstrip('-')}" for flag in option.flags]
        either.add_argument(*undoing, help=argparse.SUPPRESS, const=undone, **shared)
        if option.off:
            either.add_argument(option.off, help=f"the opposite of {option.flag}", const=False, **shared)
            either.add_argument(f"--no-{option.off[2:]}", help=argparse.SUPPRESS, const=None, **shared)


def launch_flags(args: argparse.Namespace) -> Flags:
    """Return only the launch flags that the user gave."""
    given = {k.removeprefix(_PREFIX): v for k, v in vars(args).items() if k.startswith(_PREFIX)}
    flags = split_model(given)
    if given.get("provider") and given["provider"] != flags["provider"]:
        raise Refused(
            f"--provider {given['provider']} and --model {given['model']} name different providers. Drop one."
        )
    return flags


def caller(flags: Flags | None = None) -> CallerBody:
    """Describe this shell to the daemon: its folder, its environment and the launch flags."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise Refused("The current folder no longer exists. Change to another one.") from None
    return {"cwd": cwd, "env": dict(os.environ), "flags": flags or {}}


def _keep_error_message(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:  # argparse would drop its message
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked
