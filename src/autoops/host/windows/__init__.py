"""The Windows implementation of each host module."""
