"""How a launch setting is declared, and the parsers of its values.

A parser takes the text as typed and raises ValueError with what it expected.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, overload

from deep_worker.config.rule_syntax import split_rule

T = TypeVar("T")
PRICE_FIELDS = ("input", "output", "cacheRead", "cacheWrite")


class Option(Generic[T]):
    """An Option declares one setting. Its flag, its `--no-` form and its saved form all derive from it."""

    def __init__(
        self,
        default: T,
        help: str,
        parse: Callable[[str], Any] | None = None,  # None makes it a switch
        metavar: str = "",
        *,
        flags: tuple[str, ...] = (),  # when they are not just the name with dashes
        off: str = "",  # a second way to say --no-X
        repeat: bool = False,
        split: Callable[[str], list[str]] | None = None,  # where one text may list several values
        env: str = "",
        config: str = "",
    ) -> None:
        self.default, self.help, self.parse, self.metavar = default, help, parse, metavar
        self.flags, self.off, self.repeat, self.env, self.config = flags, off, repeat, env, config
        self.split = split

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flags = self.flags or ("--" + name.replace("_", "-"),)

    @property
    def flag(self) -> str:
        return self.flags[-1]

    @overload
    def __get__(self, settings: None, owner: type) -> Self: ...
    @overload
    def __get__(self, settings: object, owner: type) -> T: ...
    def __get__(self, settings: object, owner: type) -> Self | T:
        # A chosen value lives in the instance's __dict__, which Python checks first, so this supplies the default.
        return self if settings is None else self.default


def words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text.strip()


def at_commas(text: str) -> list[str]:
    """Split a list whose values never hold a comma. A text with no value is left for the parser to refuse."""
    return [part.strip() for part in text.split(",") if part.strip()] or [""]


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.strip().lower()

    return parse


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) < 10**12:
            raise ValueError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return parse


def positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = 0
    if not 0 < number < 1e9:
        raise ValueError(f"{text!r} is not a number above 0, such as 2.5")
    return number


def temperature(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not 0 <= number <= 2:
        raise ValueError(f"{text!r} is not a number from 0 to 2, such as 0.7")
    return number


def seconds(text: str) -> float:
    """Parse a time-out: a number of seconds, or a duration such as 90s or 5m."""
    if not text.strip()[-1:].isalpha():
        return positive(text)
    from deep_worker.config import times

    try:
        return positive(str(times.duration(text)))
    except times.Ambiguous as error:
        raise ValueError(str(error).removesuffix(".")) from None
    except ValueError:
        raise ValueError(f"{text!r} is not a number above 0 or a duration, such as 90, 90s or 5m") from None


def boolean(text: str) -> bool:
    return one_of(("true", "false"))(text) == "true"


def url(text: str) -> str:
    from urllib.parse import urlsplit

    parts = urlsplit(text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL such as http://127.0.0.1:8080/v1")
    if parts.username or parts.password:
        raise ValueError("a base URL is saved in the clear, so it may hold no password; set the key instead")
    return text.strip().rstrip("/")


def folder(text: str) -> str:
    path = os.path.realpath(os.path.expanduser(text))
    if not text or not os.path.isdir(path):
        raise ValueError(f"{text!r} is not a folder; create it first")
    return path


def absolute_path(text: str) -> str:
    """Parse a path that means the same in every folder. It need not exist."""
    if not text.strip().startswith(("/", "~/")):
        raise ValueError(f"{text!r} does not start with / or ~/")
    return text.strip()


def text_or_file(text: str) -> str:
    """Return the text itself or, if it starts with @, the current content of that file."""
    if not text.startswith("@"):
        return words(text)
    try:
        return words(Path(text[1:]).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read {text[1:]}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{text[1:]} is not UTF-8 text; save it as UTF-8") from None


def json_schema(text: str) -> str:
    """Return the JSON object in a file, or in the text itself, on one line. The engine checks it as a schema."""
    import json

    inline = text.lstrip().startswith("{") and not os.path.isfile(text)
    content, name = (text, "the schema") if inline else (text_or_file(f"@{text}"), text)
    try:
        schema = json.loads(content)
        line = json.dumps(schema, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not JSON ({error}); correct it") from None
    if not isinstance(schema, dict):
        raise ValueError(f'{name} is not a JSON schema, which is an object such as {{"type": "array"}}')
    return line


def file(text: str) -> str:
    path = os.path.abspath(os.path.expanduser(text))
    if not os.path.isfile(path):
        raise ValueError(f"{text!r} is not a file")
    return path


def turn_ending_spec(text: str) -> str:
    name, colon, field = text.partition(":")
    if not name or (colon and not field) or any(character.isspace() for character in text):
        raise ValueError(f"{text!r} is not NAME or NAME:FIELD, with no empty part and no whitespace")
    if "." in field or ":" in field:
        raise ValueError(f"{field!r} must be one top-level key of the result, with no dot or colon")
    return text


def python_tools(text: str) -> str:
    module, _, attribute = text.strip().rpartition(":")
    if module.endswith(".py"):
        module = file(module)
    elif not all(part.isidentifier() for part in module.split(".")):
        module = ""
    if not module or not attribute.isidentifier():
        raise ValueError(f"{text!r} is not MODULE:ATTR, such as my_tools:TOOLS or tools/billing.py:refund")
    return f"{module}:{attribute}"


def image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]*", text.strip()):
        raise ValueError(f"{text!r} is not the name of an image, such as python:3.13")
    return text.strip()


def program(text: str) -> str:
    """Parse a program's name or path."""
    return absolute_path(text) if "/" in text else words(text).lower()


def memory_size(text: str) -> str:
    """Parse a size with its unit, and spell it in mebibytes, as container engines read it."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([mgt])i?b?", text.strip().lower())
    if not found or (size := int(float(found[1]) * 1024 ** "mgt".index(found[2]))) < 16:
        raise ValueError(f"{text!r} is not a size of at least 16m with its unit, such as 512m or 4g")
    return f"{size}m"


def dollars(text: str) -> float:
    return positive(re.sub(r"(?i)^(us\$|\$|usd) *| *(\$|usd|dollars?)$", "", text.strip()))


def money(usd: float) -> str:
    """Spell an amount for a person: in cents, or below ten cents with up to four decimals."""
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}".removesuffix("0").removesuffix("0")


def are_prices(value: Any) -> bool:
    """Say whether a value is a valid `prices.MODEL` entry of config.json."""
    return (
        isinstance(value, dict)
        and {"input", "output"} <= value.keys() <= set(PRICE_FIELDS)
        and all(type(price) in (int, float) and 0 <= price < 1e9 for price in value.values())
    )


def variable_name(text: str) -> str:
    if not (text.strip().isidentifier() and text.isascii()):
        raise ValueError("give a variable's name alone, such as OPENAI_API_KEY")
    return text.strip()


def rule(text: str) -> str:
    split_rule(text)
    return text.strip()


def command(text: str) -> str:
    """Parse a shell command. It will run in another folder, so a leading ./ or ../ is made absolute."""
    from shlex import quote

    text = words(text)
    return f"{quote(os.getcwd())}/{text.removeprefix('./')}" if text.startswith(("./", "../")) else text
