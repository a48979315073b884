"""The skill of the monitor agent: runs checks, and turns their reports into incidents."""
