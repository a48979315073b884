"""The outbox of alerts, and the action that escalates an incident."""
