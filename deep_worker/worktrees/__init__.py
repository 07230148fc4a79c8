"""Git worktrees that keep jobs apart: making them, merging their work, and removing them."""
