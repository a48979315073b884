"""The Linux implementation of each host module."""
