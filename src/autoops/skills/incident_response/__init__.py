"""The skill of the incident agent: executes plans, requests approval and escalates."""
