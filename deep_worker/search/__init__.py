"""This package searches an agent's history, by words (full-text search) and by meaning (embeddings)."""
