"""This package talks to models. It has one module for each wire format."""
