"""`[units]`."""

from fnmatch import fnmatchcase

from autoops.config.base import ConfigTable


class UnitsConfig(ConfigTable, frozen=True):
    ignore: tuple[str, ...] = ()
    """Names or glob patterns of systemd units whose failures are not reported."""

    def __post_init__(self) -> None:
        for pattern in self.ignore:
            if pattern.split() != [pattern]:
                raise ValueError(
                    f'ignore contains "{pattern}"; expected one unit name or pattern, such as'
                    ' "motd-news.service" or "apt-daily*"'
                )

    def is_ignored(self, unit_name: str) -> bool:
        """Return whether a pattern matches. As with systemctl, it may omit `.service`."""
        names = (unit_name, unit_name.removesuffix(".service"))
        return any(fnmatchcase(name, pattern) for pattern in self.ignore for name in names)
