"""Rewriting a Python pattern for ripgrep's engine, which reads some of the same syntax differently."""

from __future__ import annotations

import re

import regex

from deep_worker.tools.limits import Deadline

_TOKEN = re.compile(
    r"""
      (?P<flags>  \A\(\?[ims]+\) )
    | (?P<look>   \(\?<?[=!] )
    | (?P<open>   \(\?[:>] | \(\?P<\w+> | \((?![?*]) )
    | (?P<close>  \) )
    | (?P<either> \| )
    | (?P<repeat> (?: [?*+] | \{ (?: \d+ | \d*,\d* ) \} ) [?+]? )
    | (?P<anchor> [$^] | \\[AbBZ] )
    | (?P<set>    \. | \\[dDsSwWtrnfv] | \\x[0-9a-fA-F]{2} | \[ \^?+ \]?+ (?: [^\\\[\]] | \\. | \[(?!:) )* \] )
    | (?P<plain>  \\[^a-zA-Z0-9] | [^\\\[({] | \{(?![\w,]) )
    """,
    re.VERBOSE | re.DOTALL,
)
_ASCII = "".join(map(chr, range(128))).replace("\n", "")  # no line holds a line feed
_NOT_ASCII = r"[\x80-\xff]{1,4}"  # any other character, or the invalid bytes that are read as U+FFFD
_FOLDS_BEYOND_ASCII = "IiKkSs"  # these have a further case, such as the Kelvin sign
_MAX_COUNT = 16  # ripgrep unrolls a counted repeat


def loosened(pattern: regex.Pattern[str], deadline: Deadline) -> str | None:
    """Return a pattern over bytes that matches in every line in which this one does, and perhaps in others.

    Return None if the pattern has syntax that is not known here, such as a backreference.
    """
    parts, closers, at = [], [], 0
    while at < len(pattern.pattern):
        deadline.check()
        if not (token := _TOKEN.match(pattern.pattern, at)):
            return None
        at = token.end()
        match token.lastgroup:
            case "look" | "open":
                parts.append("(?:(?:")
                closers.append("){0})" if token.lastgroup == "look" else "))")
            case "close":
                parts.append(closers.pop())
            case "either":
                parts.append("|")
            case "repeat":
                parts.append(_repeat(token[0]))
            case "anchor":
                parts.append("(?:x{0})")  # older versions refuse an empty group in some places
            case "set":
                parts.append(_one_of(token[0], pattern.flags, beyond_ascii=True))
            case "plain":
                parts.append(_plain(token[0][-1], pattern.flags))
    return "".join(parts)


def _repeat(text: str) -> str:
    if not (least := re.match(r"\{(\d*)", text)):
        return text[0]
    return f"{{{min(int(least[1] or 0), _MAX_COUNT)},}}"


def _plain(character: str, flags: int) -> str:
    if character in _ASCII:
        folds = bool(flags & regex.IGNORECASE) and character in _FOLDS_BEYOND_ASCII
        return _one_of(regex.escape(character), flags, folds)
    if flags & regex.IGNORECASE or character in "\n\ufffd":
        return _one_of(regex.escape(character), flags, beyond_ascii=True)
    return f"(?:{_escaped(character)})"


def _one_of(atom: str, flags: int, beyond_ascii: bool) -> str:
    """Ask Python's engine which ASCII characters the atom matches, so that ripgrep need not agree on its meaning."""
    members = "".join(regex.findall(atom, _ASCII, flags))
    choices = [f"[{_escaped(members)}]"] * bool(members) + [_NOT_ASCII] * beyond_ascii
    return f"(?:{'|'.join(choices)})"


def _escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogatepass"))
