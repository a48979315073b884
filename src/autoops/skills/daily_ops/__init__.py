"""The skill of the ops agent: backup, cleanup and retention."""
