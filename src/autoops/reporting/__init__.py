"""Read-only views of the store: the overview, reports, metrics and the scorecard."""
