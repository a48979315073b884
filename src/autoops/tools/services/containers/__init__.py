"""Docker and Podman containers: their states, and the findings that belong to no service."""
