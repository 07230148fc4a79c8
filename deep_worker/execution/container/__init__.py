"""`--container`: commands in a Docker or Podman container that belongs to their thread."""
