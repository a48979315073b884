"""Finds the servers on this machine, their probes and their dependencies."""
