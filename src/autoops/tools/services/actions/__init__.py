"""The actions that start, stop, restart and roll back services."""
