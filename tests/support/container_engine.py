"""Keeps tests and benchmarks from connecting to a container engine of their own machine."""

NO_ENGINE_ENVIRONMENT = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
"""Add this to each environment that is not a copy of `os.environ`, and in which autoops runs."""
