"""Checks and repairs services."""
