"""Procedures that an operator starts: init, edit, install, doctor, accept, pause and undo."""
