"""Pending updates from dnf's cache."""

import re
from pathlib import Path

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.types.updates import PackageUpdate, UpdateStatus
from autoops.units import Timestamp

_DNF = Path("/usr/bin/dnf")
_CACHE_DIRECTORIES = (Path("/var/cache/dnf"), Path("/var/cache/libdnf5"))
_UPDATES_AVAILABLE_EXIT_CODE = 100

# A long name or version pushes the rest of its row onto the next line.
_PACKAGE_ROW = re.compile(
    r"^(\S+\.\w+)\s+((?:\d+:)?[\w.+~^]+-[\w.+~^]+)\s+\S+[ \t]*$", re.MULTILINE
)
_OBSOLETES_HEADING = re.compile(r"^Obsoleting packages", re.MULTILINE | re.IGNORECASE)


def is_system_package_manager() -> bool:
    return _DNF.exists()


def read_update_status() -> UpdateStatus:
    refreshed_at = _get_refresh_time()
    # Without a cache, `dnf check-update` fails.
    available_versions = _run_check_update() if refreshed_at else {}
    security_versions = _run_check_update("--security") if available_versions else {}
    reboot_check_result = _run_dnf("needs-restarting", "-r")
    return UpdateStatus(
        "dnf",
        refreshed_at,
        tuple(
            PackageUpdate(name, version, name in security_versions)
            for name, version in available_versions.items()
        ),
        reboot_reasons=parse_reboot_reasons(reboot_check_result.stdout),
        reboot_error=get_reboot_error(reboot_check_result),
        refresh_hint="run `dnf makecache`, or enable dnf-makecache.timer",
        install_hint="run `dnf upgrade`",
    )


def parse_check_update(result: commands.CommandResult) -> dict[str, str]:
    """Return the available version of each package, by `name.arch`."""
    if result.exit_code not in (0, _UPDATES_AVAILABLE_EXIT_CODE):
        raise HostError(f"dnf cannot list updates: {result.error_summary}")
    upgrades, *obsoletes = _OBSOLETES_HEADING.split(result.stdout)
    available_versions = dict(_PACKAGE_ROW.findall(upgrades))
    if result.exit_code == _UPDATES_AVAILABLE_EXIT_CODE and not available_versions:
        # The only updates are packages that replace obsolete ones.
        available_versions = dict(_PACKAGE_ROW.findall("".join(obsoletes)))
        if not available_versions:
            raise HostError("dnf reports updates, but its package list cannot be parsed")
    return available_versions


def parse_reboot_reasons(output: str) -> tuple[str, ...]:
    """Parse the output of `needs-restarting`. Its exit code 1 can also mean "no such command"."""
    if "Reboot is required" not in output:
        return ()
    return tuple(re.findall(r"^ +\* (\S+)", output, re.MULTILINE)) or ("an installed update",)


def get_reboot_error(result: commands.CommandResult) -> str:
    """Return why `needs-restarting` failed, or "" if it succeeded or is not installed."""
    if re.search("Reboot (?:is required|should not be necessary)", result.stdout):
        return ""
    if re.search(
        'No such command|Unknown argument "needs-restarting"', result.stdout + result.stderr
    ):
        return ""  # new kernels are still found in /boot
    return f"`dnf needs-restarting` failed: {result.error_summary}"


def _run_check_update(*options: str) -> dict[str, str]:
    return parse_check_update(_run_dnf("--quiet", "check-update", *options))


def _run_dnf(*arguments: str) -> commands.CommandResult:
    # The subscription-manager plugin contacts its server even with `--cacheonly`.
    offline_options = ("--cacheonly", "--disableplugin=subscription-manager")
    return commands.run([_DNF, *offline_options, *arguments], timeout_s=120)


def _get_refresh_time() -> Timestamp | None:
    """Return the newest mtime in the cache, or None if the cache is empty.

    If any repository has security advisories (`updateinfo`), only such repositories count.
    """
    directories = [
        directory for cache in _CACHE_DIRECTORIES for directory in cache.glob("*/repodata")
    ]
    advisory_directories = [
        directory for directory in directories if any(directory.glob("*updateinfo*"))
    ]
    mtimes = [
        path.stat().st_mtime
        for repodata in advisory_directories or directories
        for path in repodata.iterdir()
    ]
    return Timestamp(max(mtimes)) if mtimes else None
