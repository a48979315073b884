"""Disk usage and its thresholds, shared by health, cleanup and faults."""
