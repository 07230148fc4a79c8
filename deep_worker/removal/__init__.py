"""Removing threads and old summaries from every place that holds a part of them."""
