"""Runs Nagios-style plugins and their repair commands."""
