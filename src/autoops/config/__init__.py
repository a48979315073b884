"""Loads `autoops.toml` into frozen types. Each feature's tables are declared in one module."""

from autoops.config.loader import (
    get_stat_signature,
    list_fragment_names,
    load,
    load_with_fallback,
    parse,
)
from autoops.config.root import Config

__all__ = [
    "Config",
    "get_stat_signature",
    "list_fragment_names",
    "load",
    "load_with_fallback",
    "parse",
]
