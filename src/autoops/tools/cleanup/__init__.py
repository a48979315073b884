"""Deletes, compresses and trims files, only where a `[[cleanup]]` rule allows it."""
