"""Prepares a drill, injects its fault, scores the response and reverts the fault."""
