"""Checks links, routes, DNS, listening ports and remote targets."""
