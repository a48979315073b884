"""Errors of a Claude session. The tools that ran before the error have taken effect."""

from autoops.errors import AutoopsError


class ClaudeError(AutoopsError):
    """The session failed because of the API, the client, the budget or the timeout."""


class ModelError(ClaudeError):
    """The API and the client worked, but the model did not follow its instructions."""
