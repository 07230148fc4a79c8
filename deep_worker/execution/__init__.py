"""Where commands run, and how their processes are found and ended."""
