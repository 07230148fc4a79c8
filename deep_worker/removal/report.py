"""What a removal did, or in a dry run would do."""

from pathlib import Path
from typing import Any

from deep_worker.client.answers import Removed
from deep_worker.config.paths import AgentDir, iso


class Report:
    """A report lists what was removed or kept. Sizes count content, not disk space, so a dry run reports the same."""

    def __init__(self, dry_run: bool, cutoff: float | None = None) -> None:
        self.dry_run, self.cutoff = dry_run, cutoff
        self.threads: list[dict[str, Any]] = []
        self.files: list[dict[str, Any]] = []
        self.problems: list[str] = []

    def removed(self) -> list[str]:
        return [thread["thread_id"] for thread in self.threads if thread["fate"] == "removed"]

    def data(self) -> Removed:
        return {
            "cutoff": None if self.cutoff is None else iso(self.cutoff),
            "dry_run": self.dry_run,
            "threads": self.threads,
            "files": self.files,
            "totals": {
                "threads": len(self.removed()),
                "sections": sum(file["sections"] for file in self.files),
                "bytes": sum(item["bytes"] for item in (*self.threads, *self.files)),
            },
            "problems": self.problems,
        }


def file_line(agent: AgentDir, path: Path, fate: str, size: int) -> dict[str, Any]:
    return {"agent": agent.name, "path": str(path), "fate": fate, "sections": 0, "sections_kept": 0, "bytes": size}
