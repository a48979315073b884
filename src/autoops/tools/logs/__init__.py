"""Detects bursts of errors in log files, and in the journal or Event Log."""
