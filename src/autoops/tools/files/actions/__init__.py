"""The actions that restore watched files, and that undo a restore."""
