"""Checks CPU, memory and filesystems, and frees space on a full disk."""
