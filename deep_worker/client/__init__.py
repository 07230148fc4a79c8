"""The client side of the daemon's socket, shared by both commands."""
