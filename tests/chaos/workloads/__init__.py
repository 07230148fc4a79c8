"""What the agents do between kills, and what must be true of it afterwards.

To add a kind of work, subclass `Workload` and list it in `WORKLOADS`.
"""

from tests.chaos.workloads.conversation import Delegation, Mail, Messages, Schedules, Summaries
from tests.chaos.workloads.mcp import Mcp
from tests.chaos.workloads.shell import Approvals, Commands, Jobs, Sandbox
from tests.chaos.workloads.undo import Undos
from tests.chaos.workloads.verify import Verify

WORKLOADS = [Undos, Messages, Commands, Sandbox, Approvals, Jobs, Mcp, Verify, Summaries, Delegation, Mail, Schedules]
