"""Files that steer later turns, or that another program runs by itself. Writing one needs approval."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress

_MAX_ENTRIES = 2000
# Each name matches at any depth, and a folder's name matches all that is in it.
_NAMES = {
    "instructions for agents": (
        r"(agents|claude|gemini)(\.(local|override))?\.md", r"\.(cursor|windsurf|cline)rules",
        r"\.github/(copilot-instructions\.md|instructions|prompts|agents|skills)",
    ),
    "skills or settings for agents": (
        r"skill\.md", r"\.(agents|claude|codex|cursor|gemini|windsurf)(?!/worktrees/)", r"\.claude\.json",
        r"\.aider\.conf\.yml", r"opencode\.jsonc?",
    ),
    "MCP settings": (r"\.?mcp\.json", r"claude_desktop_config\.json"),
    "editor settings": (
        r"\.(vscode|idea|zed|devcontainer)", r"\.devcontainer\.json", r"[^/]+\.code-workspace",
        r"\.(exrc|vimrc|nvimrc|nvim\.lua|dir-locals\.el)",
    ),
    "git hooks or settings": (
        r"\.(husky|githooks|git-hooks|lefthook)", r"\.pre-commit-config\.ya?ml", r"\.?lefthook(-local)?\.(ya?ml|toml)",
        r"\.(huskyrc|lintstagedrc)[^/]*", r"\.git(config|modules)",
    ),
    "commands that a shell runs by itself": (
        r"\.envrc(\.(?!example|sample|template)[^/]*)?", r"\.?mise(\.local)?\.toml",
        r"\.(bashrc|bash_profile|bash_login|profile|zshrc|zshenv|zprofile|zlogin|ssh)",
        r"\.config/(fish|autostart|systemd)",
    ),
    "a CI workflow": (
        r"\.(github|gitea|forgejo)/(workflows|actions)", r"\.(circleci|buildkite|woodpecker)", r"jenkinsfile",
        r"\.(gitlab-ci|travis|drone|woodpecker|cirrus)\.ya?ml", r"\.gitlab/ci",
        r"(azure-pipelines|bitbucket-pipelines|\.?appveyor|cloudbuild)\.ya?ml",
    ),
}  # fmt: skip
_PATTERNS = {what: re.compile(rf"/({'|'.join(names)})(/|\Z)", re.IGNORECASE) for what, names in _NAMES.items()}
_HOOKS_PATH = re.compile(r"""^\s*hookspath\s*=\s*"?([^"#;\r\n]+)""", re.IGNORECASE | re.MULTILINE)


def what_it_steers(path: str) -> str:
    """Say what an absolute path holds, judging by its name, or return an empty string for an ordinary file."""
    return next((what for what, pattern in _PATTERNS.items() if pattern.search(path)), "")


def linked_targets(root: str) -> Iterator[tuple[str, str]]:
    """Yield the real paths that steer under another name, such as the script that a git hook links to.

    Each comes with what it holds. This blocks.
    """
    with suppress(OSError):
        if os.path.isfile(config := f"{root}/.git/config"):
            with open(config, errors="replace") as file:
                for folder in _HOOKS_PATH.findall(file.read(100_000)):
                    yield os.path.realpath(os.path.join(root, folder.strip().replace("\0", ""))), "git hooks"
    for link in itertools.islice(_links(root, top=True), _MAX_ENTRIES):
        if link and (what := what_it_steers(link)):
            yield os.path.realpath(link), what
    for link in itertools.islice(_links(f"{root}/.git/hooks"), _MAX_ENTRIES):
        if link:
            yield os.path.realpath(link), "a git hook"


def _links(folder: str, top: bool = False) -> Iterator[str]:
    """Yield each link, and an empty string for any other entry, so that the caller can bound the work."""
    below = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry.path if entry.is_symlink() else ""
            wanted = not top or entry.name == ".github" or (entry.name[0] == "." and what_it_steers(entry.path))
            if wanted and entry.name != "worktrees" and entry.is_dir(follow_symlinks=False):
                below.append(entry.path)
    for path in below:
        yield from _links(path)
