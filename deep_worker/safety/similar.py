"""The wider rule that "always" offers beside the exact one: a project's usual tools with any arguments, or a host."""

from __future__ import annotations

import re
from dataclasses import replace
from urllib.parse import urlsplit

from deep_worker.safety.shell.parser import Command
from deep_worker.safety.shell.rules import pattern_for

_NAME = r"\w[\w:.-]*"
_TOOLS = (
    r"pytest|unittest|tox|nox|mypy|pyright|ruff|black|isort|flake8|pylint|jest|vitest|mocha|eslint|prettier|tsc"
    r"|rspec|rubocop|phpunit|ctest|gofmt|rustfmt|shellcheck|mkdir"
)
_SCRIPT = r"(?!\S*\.\.)\w[\w./-]*\.(py|[cm]?js|ts|sh|rb)"
# The words that a wider rule keeps. What deletes, publishes, installs or takes code as an argument is left out.
_STEM = re.compile(
    r"((uv|poetry|pdm|pipenv) run |bundle exec |npx |(pnpm|yarn) (exec )?)?"
    rf"((\S*/)?((python[\d.]* -m )?({_TOOLS})|(python[\d.]*|node|ruby|bash|sh) {_SCRIPT})"
    rf"|(npm|pnpm|yarn|bun) (test|lint|build|run {_NAME})|(make|just|rake) {_NAME}"
    r"|(cargo|go|dotnet|swift|mix|mvn|gradle|\./gradlew|\./mvnw) (test|build|check|clippy|fmt|vet|compile)"
    r"|git (status|diff|log|show|add|commit)|(\./|scripts/)(?!\S*\.\.)[\w./-]+)(?= |\Z)"
)


def command_pattern(part: Command) -> str:
    """Return the pattern for this part with any further arguments, or the exact one if that would be too much."""
    texts = [word.text if word.literal and " " not in word.text else "\0" for word in part.words]
    exact = pattern_for(part)
    if (
        not (stem := _STEM.match(" ".join(texts)))
        or "\0" in stem[0]
        or exact != pattern_for(replace(part, redirects=()))
    ):
        return exact
    return pattern_for(replace(part, words=part.words[: stem[0].count(" ") + 1])) + " *"


def host_pattern(url: str) -> str:
    """Return the pattern for every page at a URL's host, or nothing if that is not a plain name."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return ""
    return host + f":{port}" * bool(port) if re.fullmatch(r"[\w.-]+", host) else ""
