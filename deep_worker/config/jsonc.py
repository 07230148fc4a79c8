"""JSON with comments and trailing commas, as VS Code and Claude Code's users write it."""

import re

_STRING = r'("(?:[^"\\]|\\.)*+"?)'  # an open string or comment matches to the end, or the search would be quadratic
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])", re.DOTALL)


def plain_json(text: str) -> str:
    """Put blanks in their place, so that an error still names the right line and column."""
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    return text


def has_comments(text: str) -> bool:
    return any(not match[1] for match in _COMMENT.finditer(text))
