"""The tools that need the engine: sub-agents, mail, questions and the history."""
