"""What a kind of work must say about itself."""

AGENTS = {
    "ann": {"provider": "openai-compatible", "model": "fake-model", "skip_permissions": True, "sandbox": True},
    "bob": {"provider": "anthropic", "model": "claude-opus-5-6", "confirm_shell": False},
}


class Workload:
    points = ()  # patterns for the commits that it causes; see crashing.py
    tool = None  # what the model calls for it
    weight = 0  # how often, against the other tools
    agents = tuple(AGENTS)  # those that do it
    proof = ()  # its figures that a whole run must not leave at 0

    def __init__(self, world, random):
        self.world, self.random = world, random
        self.favoured = None  # the agent that gets most of the new work for now
        self.awaited = None  # the one of its points for which the next kill waits

    def some_agent(self, random):
        return self.favoured if random.random() < 0.85 else random.choice(list(AGENTS))

    def flags(self):
        """The launch settings that it needs of its agents."""
        return {}

    def drive(self, winding_down):
        """Act as the user. Called again and again while a daemon lives; it may die in any request."""

    def busy(self):
        """Whether the last daemon still has something to do that no thread shows."""
        return False

    def reply(self, request, random):
        """The model's answer, if the request is from a thread that this work has to itself."""

    def arguments(self, token, random):
        """For one call of `tool`. No other call has this token."""
        raise NotImplementedError

    def check(self, record, figures):
        """Add to the figures, and yield each broken promise."""
        raise NotImplementedError


def once(what, times, statuses):
    """An effect happens at most once, and exactly once if the model was told so."""
    if times > 1 or (times == 0 and "ok" in statuses):
        yield f"{what} {times} times; its call ended as {statuses}"
