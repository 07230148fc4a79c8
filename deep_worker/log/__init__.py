"""The types of a thread's log, and the state and events that follow from it. Nothing here does I/O."""
