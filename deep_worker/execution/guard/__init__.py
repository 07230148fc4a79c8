"""The guard: a process beside each confined command, which acts when a protected file is saved from outside.

Linux takes a mount off a file that is replaced, and a new file never had one. Only `launching` runs in the daemon. The
other modules run in the guard, which has only the standard library and must start quickly.
"""
