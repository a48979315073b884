"""The levels of log lines, and the names and field keys that log formats use for them."""

from enum import IntEnum


class LogLevel(IntEnum):
    DEBUG = 1
    INFO = 2
    WARNING = 3
    ERROR = 4
    """Error or worse."""


_NAMES_BY_LEVEL = {
    LogLevel.DEBUG: "trace trce trc verbose vrb debug debu dbug dbg fine finer finest",
    LogLevel.INFO: "info information inf notice note log statement detail hint success",
    LogLevel.WARNING: "warn warning wrn deprecated",
    LogLevel.ERROR: """error err erro eror fail fatal fata ftl critical crit severe emerg emergency
        alert panic dpanic pnc""",
}
LEVELS_BY_NAME = {name: level for level, names in _NAMES_BY_LEVEL.items() for name in names.split()}
LEVEL_KEYS = (
    *("level_name", "levelname", "level", "lvl", "loglevel", "log_level", "log.level", "@l"),
    *("@level", "loglevelname", "severity", "severity_text", "severitytext", "error_severity"),
    "at",
)
