"""The daemon's routes, one module for each topic."""
