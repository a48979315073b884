"""Creates, verifies, restores and prunes backups."""
