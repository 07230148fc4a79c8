"""Searching an agent's history, by words and by meaning."""
