"""The commands that a user has set to run at points of a turn, in the format of Claude Code's hooks."""
