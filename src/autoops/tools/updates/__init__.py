"""Checks for pending package updates."""
