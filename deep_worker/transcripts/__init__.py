"""This package imports and exports threads."""
