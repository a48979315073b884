"""The actions that delete old files and truncate logs."""
