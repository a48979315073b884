"""The skill of the infra agent: shows and controls services."""
