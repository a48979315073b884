"""Installs and uninstalls autoops, and writes its configuration."""
