"""The procedures of the agents: which tools they call, and in what order."""
