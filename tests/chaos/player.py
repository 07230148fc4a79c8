"""The fake model's part: seeded choices among the workloads' tools."""

from random import Random

from tests.chaos.workloads.base import AGENTS
from tests.fakes.model_server import Say

_AGENT_OF = {flags["model"]: name for name, flags in AGENTS.items()}


class Player:
    def __init__(self, workloads, seed):
        self.workloads, self.seed = list(workloads), seed
        self.favourite = None  # the workload whose commit the next kill waits for
        self.winding_down = False
        self.on_request = lambda number: None

    def __call__(self, request):
        self.on_request(request.number)
        random = Random(f"{self.seed}/{request.number}")
        if not request.tool_names:
            return f"Summary {request.number}."
        for workload in self.workloads:
            if own := workload.reply(request, random):
                return own
        agent, names = _AGENT_OF[request.body["model"]], request.callable_names
        offered = [workload for workload in self.workloads if workload.tool in names and agent in workload.agents]
        # Work must die out by itself, so a thread that cannot mail (a sub-agent) ends sooner.
        if self.winding_down or random.random() < (0.35 if "send_message_to_agent" in names else 0.6):
            return f"Done {request.number}."
        weights = [workload.weight + 12 * (workload is self.favourite) for workload in offered]
        chosen = random.choices(offered, weights, k=random.choice([1, 1, 2]))
        calls = [(w.tool, w.arguments(f"t{request.number}.{index}", random)) for index, w in enumerate(chosen)]
        return Say("Working.", calls, thinking=random.choice([None, "Let me see."]), chunk=256)
