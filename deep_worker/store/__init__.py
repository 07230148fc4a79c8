"""This package reads and writes an agent's SQLite database and the files beside it."""
