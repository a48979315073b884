"""The faults that drills inject. Each has a class for scope `canary` and, if safe, for `host`."""
