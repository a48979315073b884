"""The incident state machine, and the policy, text and delivery of alerts."""
