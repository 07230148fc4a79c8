"""Small jobs for a real model, each judged by a check of its files or its answer."""
