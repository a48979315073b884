"""Compares the content, mode and owner of watched files with a baseline, and restores them."""
