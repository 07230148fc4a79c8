"""A daemon that hosts durable LLM agents, and the same agents as a library."""

__version__ = "0.2.0"

# Every command imports this package, so its names load on first use. Even `typing` stays out.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from deep_worker.api import Approval, Backend, CliAgent, RunResult, create_cli_agent
    from deep_worker.config.turn_ending import TurnEndingTool
    from deep_worker.errors import CapabilityError, DeepWorkerError, DuplicateTurnEndingToolError

__all__ = [
    "Approval",
    "Backend",
    "CapabilityError",
    "CliAgent",
    "DeepWorkerError",
    "DuplicateTurnEndingToolError",
    "RunResult",
    "TurnEndingTool",
    "create_cli_agent",
]

if not TYPE_CHECKING:  # a type checker would take any name for valid

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'deep_worker' has no attribute {name!r}")
        from importlib import import_module

        module = "errors" if name.endswith("Error") else "config.turn_ending" if name == "TurnEndingTool" else "api"
        return getattr(import_module(f"deep_worker.{module}"), name)
