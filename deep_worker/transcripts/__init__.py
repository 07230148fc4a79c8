"""This package imports and exports threads, with one module for each format."""
