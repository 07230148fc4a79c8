"""Nobody sits at a command, so whatever would wait for a person must fail at once, and say what to do instead."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

# A command line and not a script of ours, which a sandbox might hide.
_NO_EDITOR = (
    "sh -c 'echo \"No editor can open, since nobody is at this command. Give the text by a flag, as in git commit -m "
    "or --no-edit, or set the editor for one command: GIT_EDITOR=true keeps a message, and GIT_SEQUENCE_EDITOR "
    "takes true or a sed command for a rebase.\" >&2; exit 1' editor"
)
# A program's own variable outranks its settings file, where the user may have named an editor or a pager too.
_EDITORS = (
    "EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR", "JJ_EDITOR", "SVN_EDITOR",
    "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR",
)  # fmt: skip
_PAGERS = ("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER", "PSQL_PAGER", "BAT_PAGER")
_SET = {
    **dict.fromkeys(_EDITORS, _NO_EDITOR),
    **dict.fromkeys(_PAGERS, "cat"),
    "GIT_ASKPASS": "",  # when empty, it also turns off core.askPass
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
}
_UNSET = ("SUDO_ASKPASS", "GPG_TTY")
_WANTED_A_PERSON = re.compile(
    r"terminal prompts disabled|a terminal is required|no tty present|no askpass program|/dev/tty\b|"
    r"Host key verification failed|Permission denied \(\S*password|not (to|from) a terminal|\[Y/n\]",
    re.I,
)
_ADVICE = (
    "[It wanted a person, and nobody can type here. Pass a flag that answers for you, such as -y. "
    "If it needs a password, use credentials that are already stored, or tell the user what is missing.]"
)


def unattended(env: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """Return the environment with editors, pagers and prompts off, except the variables that the user `passed`."""
    kept = {name: env[name] for name in passed if name in env}
    if "SSH_ASKPASS" in kept:
        kept["SSH_ASKPASS_REQUIRE"] = env.get("SSH_ASKPASS_REQUIRE", "prefer")
    return {name: value for name, value in env.items() if name not in _UNSET} | _SET | kept


def advice(output: str) -> str:
    """Return what to tell the model if a failed command's output shows that it wanted a person."""
    return _ADVICE if _WANTED_A_PERSON.search(output) else ""
