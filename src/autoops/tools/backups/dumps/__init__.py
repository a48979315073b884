"""Dumps of PostgreSQL and MySQL databases, and their restore test."""
