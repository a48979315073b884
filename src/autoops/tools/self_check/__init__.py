"""Checks autoops's own configuration, store and cycles."""
