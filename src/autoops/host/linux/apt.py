"""Pending updates from a simulated apt upgrade, so that installing them brings the count to 0."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.types.updates import PackageUpdate, UpdateStatus
from autoops.units import Timestamp

_APT_GET = Path("/usr/bin/apt-get")
_APT_CACHE = Path("/usr/bin/apt-cache")
_LISTS_DIRECTORY = Path("/var/lib/apt/lists")
_UPDATE_SUCCESS_FILE = Path("/var/lib/apt/periodic/update-success-stamp")
_REBOOT_REQUIRED_FILE = Path("/run/reboot-required")
# Without these, even a simulation would wait for a lock and rewrite cache and log files.
_READ_ONLY_SETTINGS = (
    "Debug::NoLocking=true",
    "Dir::Cache::pkgcache=",
    "Dir::Cache::srcpkgcache=",
    "Dir::Log::Planner=",
)

_UPGRADE_LINE = re.compile(r"^Inst (\S+) \[[^\]\s]+\] \((\S+) ([^\n]*)\)", re.MULTILINE)
_TOTALS_LINE = re.compile(r"^(\d{1,9}) upgraded, \d+ newly installed", re.MULTILINE)
_KEPT_BACK_SECTION = re.compile(
    r"^The following .*(?:kept back|due to phasing):\n((?: .*\n)+)", re.MULTILINE
)
_NEWER_VERSIONS = re.compile(r"^(\S+):\n((?: (?!\*\*\* ).*\n)*+) \*\*\* ", re.MULTILINE)
# Ubuntu's ESM suites are excluded: they publish nothing for a recent release.
_SECURITY_SUITE = re.compile(
    r"(?!esm\.).*(?:_dists_(?:[^_]*-)?security(?=_)|security.*_dists_[^_]+)"
)
_SECURITY_SOURCE = re.compile(r"^ +-?\d+ .*security\S* .*Packages$", re.MULTILINE)


def is_system_package_manager() -> bool:
    """Return whether dpkg has installed packages. apt alone may be a tool on another system."""
    status_file = Path("/var/lib/dpkg/status")
    return _APT_GET.exists() and status_file.exists() and status_file.stat().st_size > 0


def read_update_status() -> UpdateStatus:
    pending, kept_back_names = parse_simulation(_simulate_upgrade())
    phased_names: set[str] = set()
    if kept_back_names:
        # Before apt 2.7, a phased update is reported as "kept back", like a held package.
        updates_with_phased, _ = parse_simulation(
            _simulate_upgrade("APT::Get::Always-Include-Phased-Updates=true")
        )
        phased_names = {update.name for update in updates_with_phased}
    return UpdateStatus(
        "apt",
        _get_refresh_time(),
        _mark_superseded_fixes(pending),
        held=tuple(name for name in kept_back_names if name not in phased_names),
        phased=tuple(name for name in kept_back_names if name in phased_names),
        reboot_reasons=_read_reboot_reasons(),
        refresh_hint="run `apt-get update`, or enable APT::Periodic::Update-Package-Lists",
        install_hint="run `apt-get dist-upgrade`",
    )


def parse_simulation(output: str) -> tuple[tuple[PackageUpdate, ...], tuple[str, ...]]:
    """Return the packages that would be upgraded, and the names of those kept back."""
    updates = {
        name: PackageUpdate(name, version, "security" in origins.lower())
        for name, version, origins in _UPGRADE_LINE.findall(output)
    }
    totals_match = _TOTALS_LINE.search(output)
    if not totals_match or len(updates) < int(totals_match[1]):
        raise HostError("cannot parse the output of `apt-get --simulate dist-upgrade`")
    return tuple(updates.values()), tuple(" ".join(_KEPT_BACK_SECTION.findall(output)).split())


def parse_security_fixes(output: str) -> set[str]:
    """Return the packages for which a security source has a newer version than the installed one.

    `output` is that of `apt-cache policy PACKAGE...`, which lists versions newest first.
    """
    return {
        name
        for name, newer_versions in _NEWER_VERSIONS.findall(output)
        if _SECURITY_SOURCE.search(newer_versions)
    }


def _mark_superseded_fixes(pending: tuple[PackageUpdate, ...]) -> tuple[PackageUpdate, ...]:
    """Mark the updates that include a security fix from an older, superseded version.

    The simulation names only the sources of the newest version.
    """
    if not (names := [update.name for update in pending if not update.is_security]):
        return pending
    security_names = parse_security_fixes(_run_apt(_APT_CACHE, ["policy", *names]))
    return tuple(
        replace(update, is_security=True) if update.name in security_names else update
        for update in pending
    )


def _simulate_upgrade(*settings: str) -> str:
    return _run_apt(_APT_GET, ["--simulate", "dist-upgrade"], *settings)


def _run_apt(program: Path, arguments: list[str], *settings: str) -> str:
    options = [f"--option={setting}" for setting in (*_READ_ONLY_SETTINGS, *settings)]
    env = {"APT_CONFIG": path} if (path := os.environ.get("APT_CONFIG")) else {}
    result = commands.run([program, *options, *arguments], timeout_s=120, env=env)
    result.require_success(f"{program.name} cannot list updates")
    return result.stdout


def _get_refresh_time() -> Timestamp | None:
    """Return the mtime of the package lists, or None if there are no lists.

    The mtime of a list is its publication date, and security lists are published at least weekly.
    The mtimes of the directories are unreliable: a failed `apt-get update` also changes them.
    """
    list_files = list(_LISTS_DIRECTORY.glob("*_Packages*"))
    if not list_files:
        return None
    timestamp_files = [*list_files, *_LISTS_DIRECTORY.glob("*Release")]
    mtimes_by_suite: dict[str, list[float]] = {}
    for path in timestamp_files:
        if suite := _SECURITY_SUITE.match(path.name):
            mtimes_by_suite.setdefault(suite[0], []).append(path.lstat().st_mtime)
    if mtimes_by_suite:  # any other source may be fresh while a security source is unreachable
        return Timestamp(min(map(max, mtimes_by_suite.values())))
    timestamp_files += filter(Path.exists, [_UPDATE_SUCCESS_FILE])
    return Timestamp(max(path.lstat().st_mtime for path in timestamp_files))


def _read_reboot_reasons() -> tuple[str, ...]:
    if not _REBOOT_REQUIRED_FILE.exists():
        return ()
    package_list_file = _REBOOT_REQUIRED_FILE.with_suffix(".pkgs")
    names = (
        package_list_file.read_text(errors="replace").split() if package_list_file.exists() else []
    )
    return tuple(dict.fromkeys(names)) or ("an installed update",)
