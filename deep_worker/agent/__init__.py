"""A named agent: its input, its settings, and the runtime that its threads work with."""
