"""Faults of the services that the user has configured with `drill = true`."""
