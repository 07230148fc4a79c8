"""The fake model's part: seeded choices among the workloads' tools."""

from random import Random

from tests.fakes.model_server import Say
from tests.inprocess import is_summary_request


class Player:
    def __init__(self, workloads, seed):
        self.workloads, self.seed = [workload for workload in workloads if workload.tool], seed
        self.favourite = None  # the workload whose commit the next kill waits for
        self.winding_down = False

    def __call__(self, request):
        random = Random(f"{self.seed}/{request.number}")
        if is_summary_request(request):
            return f"Summary {request.number}."
        offered = [workload for workload in self.workloads if workload.tool in request.callable_names]
        # Work must die out by itself, so a thread that cannot mail (a sub-agent) ends sooner.
        if self.winding_down or random.random() < (0.3 if len(offered) == len(self.workloads) else 0.6):
            return f"Done {request.number}."
        weights = [workload.weight + 8 * (workload is self.favourite) for workload in offered]
        chosen = random.choices(offered, weights, k=random.choice([1, 1, 2]))
        calls = [(w.tool, w.arguments(f"t{request.number}.{index}", random)) for index, w in enumerate(chosen)]
        return Say("Working.", calls, thinking=random.choice([None, "Let me see."]), chunk=64)
