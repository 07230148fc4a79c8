"""`--verify`, with a check that fails one time in four."""

from itertools import pairwise

from deep_worker.log.entries import Checked, Checking, Reply, TurnEnd
from tests.chaos.workloads.base import Workload
from tests.chaos.workloads.shell import lingering

# The lock is named by the tag, which is the same for all checks of one thread. The verdict follows from the run's id,
# so the ledger says what really happened, whatever the daemon stored.
_CHECK = (
    'exec 9>> "locks/${DEEP_WORKER_CALL//[^a-z0-9]/-}"; flock -n 9 || echo "$DEEP_WORKER_CALL" >> overlaps; '
    f"read id < /proc/sys/kernel/random/uuid; {lingering(0.02)}; echo $id; "
    "case $id in [0-3]*) exit 1;; esac; echo $id >> passed"
)


class Verify(Workload):
    points = (":checking:", ":checked:")
    proof = ("turns verified", "checks that failed, and went back to the model", "checks cut off")

    def flags(self):
        (self.world.workspace / "locks").mkdir(exist_ok=True)
        return {"verify": [_CHECK], "verify_tries": 1000}

    def check(self, record, figures):
        passed = record.ledger("passed")
        figures.update(dict.fromkeys(self.proof, 0))
        for agent, row, entries in record.threads:
            if agent.name not in self.agents:
                continue
            checks = [entry for entry in entries if isinstance(entry, Checking | Checked)]
            figures["checks cut off"] += sum(a.kind == b.kind == "checking" for a, b in pairwise(checks))
            latest = None  # the check of the answer that stands
            for entry in entries:
                if isinstance(entry, Reply | Checking):
                    latest = None
                elif isinstance(entry, Checked):
                    latest = entry
                    figures["checks that failed, and went back to the model"] += entry.exit_code == 1
                elif isinstance(entry, TurnEnd) and entry.status == "completed" and not row.parent_id:
                    if latest and passed.pop(latest.output.strip(), 0):
                        figures["turns verified"] += 1
                    else:
                        yield f"a turn of thread {row.id} completed at entry {entry.seq} with no passed check"
        for tag in record.ledger("overlaps"):
            yield f"check {tag} began while the one that a crash cut off still ran"
