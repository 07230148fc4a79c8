"""Whether a git command only reads. A repository can name programs for git to start, so it is examined too.

Hooks, the file system monitor, signature checks and fetching are switched off, which changes no answer. Filters, diff
drivers and submodules do change answers, so a repository that uses them needs approval. All of this blocks.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from deep_worker.safety.paths import inside
from deep_worker.safety.shell.read_bounds import Bounds
from deep_worker.safety.shell.readers import Doubt, Parsed, Syntax, parse_options

_SECONDS = 3
_OFF = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "diff.submodule": "short",
    "status.submoduleSummary": "false",
    "log.showSignature": "false",
    "log.follow": "false",
    **{f"gpg.{kind}program": os.devnull for kind in ("", "openpgp.", "x509.", "ssh.")},
}
DISARMED = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_PAGER": "cat",
    "GIT_CONFIG_COUNT": str(len(_OFF)),
    **{f"GIT_CONFIG_KEY_{number}": key for number, key in enumerate(_OFF)},
    **{f"GIT_CONFIG_VALUE_{number}": value for number, value in enumerate(_OFF.values())},
}
# What a repository may set: these name no program and no file that a reading command uses, or are switched off above.
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol"
    r"|safecrlf|quotepath|editor|pager|sshcommand|hookspath|fsmonitor|untrackedcache|sparsecheckout(cone)?)"
    r"|(remote|branch|user|alias|color|pull|push|fetch|commit|tag|rebase|rerere|gc|maintenance|init|credential|http|url"
    r"|pager|gpg|advice|index|gui)\..+|extensions\.(worktreeconfig|objectformat|refstorage)|lfs\.repositoryformatversion"
)
_DIFF_PROGRAM = re.compile(r"diff\.(external|.+\.(command|textconv))|log\.diffmerges")
_SUMMARIES = "stat? shortstat numstat name-only name-status summary "
_DIFF = _SUMMARIES + "patch color? no-color no-ext-diff no-textconv unified? word-diff? ignore-all-space "
_LOG = _DIFF + "oneline graph decorate? no-decorate abbrev-commit reverse no-merges merges first-parent no-patch "
_LOG += "format? pretty? date= max-count= skip= since= until= after= before= author= grep="
_SUBCOMMANDS = {
    "status": Syntax("bs", long="short branch porcelain? untracked-files? ignored?", permutes=True),
    "diff": Syntax("bpw", long=_DIFF + "cached staged check exit-code quiet", permutes=True),
    "log": Syntax("ipw", "n", _LOG + " all", counts=True, permutes=True),
    "show": Syntax("psw", "n", _LOG, counts=True, permutes=True),
    "blame": Syntax("esw", "L", permutes=True),
    "branch": Syntax("arv", long="all remotes verbose show-current no-color"),
    "ls-files": Syntax("cdmo", long="cached deleted modified others exclude-standard", permutes=True),
    "rev-parse": Syntax(long="abbrev-ref short? show-toplevel is-inside-work-tree verify"),
}
_ATTACHED = re.compile(r"-U\d+|-u(no|all|normal)")  # their values are optional, so they never take the next word
_NO_CONTENT = ("--stat", "--shortstat", "--numstat", "--name-only", "--name-status", "--no-patch", "-s")
_CONTENT = ("-p", "--patch", "--unified", "--word-diff", "--check")


def check_git(arguments: Sequence[str], cwd: str, git: str, env: Mapping[str, str], bounds: Bounds) -> None:
    """Raise Doubt unless the command only reads what is in bounds, when `env`, which holds `DISARMED`, is its own."""
    words = list(arguments)
    while words[:1] == ["--no-pager"] or (words[:1] == ["-C"] and words[1:]):
        if words.pop(0) == "-C":
            cwd = bounds.name(os.path.join(cwd, words.pop(0)))
    verb = words.pop(0) if words else ""
    if verb not in _SUBCOMMANDS:
        raise Doubt(f"git {verb} is not known only to read")
    end = words.index("--") if "--" in words else len(words)
    attached = [at for at, word in enumerate(words[:end]) if _ATTACHED.fullmatch(word)]
    for at in attached:
        words[at] = f"--{'unified' if words[at][1] == 'U' else 'untracked-files'}={words[at][2:]}"
    parsed = parse_options(f"git {verb}", words, _SUBCOMMANDS[verb])
    if verb == "branch" and parsed.operands:
        raise Doubt("git branch with a name makes a branch")
    if any(value.startswith("-") for _, value in parsed.options):  # git may take it for an option of its own
        raise Doubt(f"an option of git {verb} has a value that looks like an option")
    repository = _Repository(git, cwd, env)
    top = repository.examine(bounds)
    repository.check_operands(parsed, top, bounds)
    if verb == "blame":
        if len(parsed.operands) != 1:
            raise Doubt("git blame is given more than one file's name")
        bounds.content(os.path.join(cwd, parsed.operands[0]))
    elif parsed.values(*_CONTENT) or (verb in ("diff", "show") and not parsed.values(*_NO_CONTENT)):
        for name in repository.files_shown(verb, parsed):
            bounds.content(os.path.join(top, name))


class _Repository:
    def __init__(self, git: str, cwd: str, env: Mapping[str, str]) -> None:
        self._git, self._cwd, self._env = git, cwd, env

    def examine(self, bounds: Bounds) -> str:
        """Check its settings and its index, and return its top folder."""
        fields = self._run("config", "--list", "--show-scope", "--name-only", "-z").split("\0")
        settings = list(zip(fields[::2], fields[1::2], strict=False))
        if ("command", "core.fsmonitor") not in settings:
            raise Doubt("git is older than 2.31, so its hooks cannot be switched off")
        for scope, key in settings:
            own = scope not in ("system", "global", "command")
            if _DIFF_PROGRAM.fullmatch(key) or (own and not _HARMLESS.fullmatch(key)):
                raise Doubt(f"git's setting {key[:100]} may start a program")
        top = bounds.name(self._run("rev-parse", "--show-toplevel").removesuffix("\n"))
        if "\x00160000 " in "\0" + self._run("ls-files", "--stage", "-z", "--", ":/"):
            raise Doubt("the repository has submodules, whose settings may start a program")
        filters = {key[7:].rpartition(".")[0] for _, key in settings if key.startswith("filter.")}
        if filters and self._run("ls-files", "--", *(f":(top,attr:filter={name})" for name in filters)):
            raise Doubt("the repository's files pass through a filter program")
        return top

    def check_operands(self, parsed: Parsed, top: str, bounds: Bounds) -> None:
        """Each must be a commit or a path in bounds. A file's hash, or `HEAD:.env`, would show it under no name."""
        for operand in parsed.operands:
            if not re.fullmatch(r"[\w./*~^@+ -]+", operand) or re.search(r"\^[@-]", operand):
                raise Doubt(f"{operand[:100]} is not plainly a commit or a path")
            path = os.path.join(self._cwd, operand)
            # Given a file outside its repository, `git diff` compares any two files, and names only one of them.
            if not (inside(bounds.name(path), [top]) and inside(os.path.normpath(path), [top])):
                raise Doubt(f"{operand[:100]} is outside the repository")
        revisions = parsed.operands[: parsed.before_dashes]
        if names := [name.lstrip("^") for operand in revisions for name in re.split(r"\.\.\.?", operand) if name]:
            kinds = self._run("cat-file", "--batch-check=%(objecttype)", feed="".join(f"{n}^{{}}\n" for n in names))
            if not all(kind == "commit" or kind.endswith(" missing") for kind in kinds.splitlines()):
                raise Doubt("it names an object of git's that is not a commit")

    def files_shown(self, verb: str, parsed: Parsed) -> set[str]:
        """Ask git for the names of the files whose text the command would show."""
        kept = (word for word in parsed.option_words if word not in ("--exit-code", "--check"))
        options = ["--topo-order" if word == "--graph" else word for word in kept]  # it picks the same commits
        operands = list(parsed.operands)
        if parsed.before_dashes is not None:
            operands.insert(parsed.before_dashes, "--")
        if "--quiet" in options:
            return set()
        names = ["--name-only", "-z", "--no-renames", "--no-relative", "--no-color", *["--format="] * (verb != "diff")]
        listed = self._run(verb, *options, *names, *operands)
        # A tag's message comes before the first name, so each line counts as a name too.
        return {name for entry in listed.split("\0") for name in (entry, entry.rpartition("\n")[2]) if name}

    def _run(self, *arguments: str, feed: str = "") -> str:
        try:
            done = subprocess.run(
                [self._git, *arguments],
                cwd=self._cwd, env=self._env, input=feed.encode(), capture_output=True, timeout=_SECONDS, check=True,
            )  # fmt: skip
        except subprocess.CalledProcessError as error:
            said = error.stderr.decode(errors="replace").partition("\n")[0][:200]
            raise Doubt(f"git could not say what it would read ({said})") from None
        except subprocess.TimeoutExpired:
            raise Doubt("git took too long to say what it would read") from None
        return os.fsdecode(done.stdout)
