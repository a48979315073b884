"""Claude Code as Lead and as investigator, its workspace, and the MCP server.

A model has only the declared tools, with no shell or file access. Results come from what the tools
recorded, never from what the model reports.
"""
