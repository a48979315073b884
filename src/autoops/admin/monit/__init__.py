"""Converts a Monit control file to a configuration."""
