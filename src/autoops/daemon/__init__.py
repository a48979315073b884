"""The long-running process of `autoops run`."""
