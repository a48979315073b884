"""A real server under seeded faults and routine work, evaluated from outside by six rules.

`runner` applies `events` to a `server` and records a `trace`; `rules` evaluates the trace.
Only `killed_drill`, which runs in the host, imports autoops.
"""
