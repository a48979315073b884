"""Checks the inbound policy of the firewall, and changes to its rules."""
