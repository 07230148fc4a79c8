"""Finding the @words in what a user typed. The daemon decides which of them are files."""

import re

_MENTION = r'(?:^|(?<=[\s(\[]))@(?:"([^"\n]+)"|((?:\\ |\S)+))'


def mentions(typed: str) -> list[str]:
    """Return each word after an @, once. A name with spaces is in double quotes, or has a backslash before each."""
    found = re.findall(_MENTION, typed) if "@" in typed else []
    return list(dict.fromkeys(quoted or bare.replace("\\ ", " ") for quoted, bare in found))
