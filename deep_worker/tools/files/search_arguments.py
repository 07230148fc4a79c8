"""The arguments of ls, glob and grep."""

from __future__ import annotations

from pydantic import Field

from deep_worker.tools.files.outside import Reading


class LsArguments(Reading):
    path: str = "."
    pattern: str = Field("*", max_length=1000, description="Such as *.py")


class GlobArguments(Reading):
    pattern: str = Field(min_length=1, max_length=1000, description="Such as *.py or src/**/*.ts")
    path: str = "."


class GrepArguments(Reading):
    pattern: str = Field(min_length=1, max_length=5000, description="A word or regex")
    path: str = "."
    glob: str | None = Field(None, max_length=1000, description="Such as *.py")
    context: int = Field(0, ge=0, le=100, description="Lines around a match")
    files_only: bool = False
    limit: int = Field(50, ge=1)
