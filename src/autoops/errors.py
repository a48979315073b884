"""Errors that a user can act on. Any other exception, except `OSError`, is a bug."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class AutoopsError(Exception):
    """Shown without a traceback. The message names the target, the cause and the remedy."""


class ConfigError(AutoopsError):
    """The configuration cannot be used as written."""


class StoreError(AutoopsError):
    """The state cannot be opened or written."""


class HostError(AutoopsError):
    """The operating system, or an external program, failed an operation or a query."""


def format_error(error: BaseException) -> str:
    """Format `error` for a user: `/etc/shadow: Permission denied`, not `[Errno 13] ...`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}" if is_internal(error) else str(error)


def find_close_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` probably misspells, for a "did you mean" hint."""
    # Similarity alone is not enough: "include" is as similar to "claude" as "mood" is to "mode".
    candidates = [choice for choice in choices if choice[:1] == word[:1].lower()]
    return next(iter(get_close_matches(word.lower(), candidates, n=1, cutoff=0.65)), None)


def is_internal(error: BaseException) -> bool:
    """Return whether `error` is a bug in autoops, and not a failure that a user can act on."""
    return not isinstance(error, AutoopsError | OSError)


def get_origin(error: BaseException) -> str:
    """Return `module:line` of the innermost autoops code that `error` passed through."""
    origin, traceback = "unknown", error.__traceback__
    while traceback:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if module.startswith("autoops."):
            origin = f"{module}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return origin
