"""Typed records in the store that several packages share."""
