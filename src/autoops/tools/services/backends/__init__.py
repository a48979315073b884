"""The ways to control a service: through the service manager, or as a command."""
