"""A month of unattended work on an injected clock. See docs/fault-tests.md."""
