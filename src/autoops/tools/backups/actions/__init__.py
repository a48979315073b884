"""The actions that create, verify, restore and prune backups."""
