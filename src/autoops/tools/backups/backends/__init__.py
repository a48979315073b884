"""The storage formats of backups: archive and restic."""
