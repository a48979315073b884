import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.errors import HostError
from autoops.host.commands import CommandResult
from autoops.host.linux import apt, dnf
from autoops.host.linux.updates import list_kernels_pending_reboot
from autoops.host.types.updates import PackageUpdate, UpdateStatus
from autoops.model import Status
from autoops.tools.updates.check import evaluate_updates
from autoops.units import DAY, Timestamp

APT_SIMULATION_OUTPUT = """\
Calculating upgrade...
The following NEW packages will be installed:
  libnew1
The following upgrades have been deferred due to phasing:
  gnome-shell
The following packages have been kept back:
  pinned
  stuck:i386
The following packages will be upgraded:
  curl tzdata
2 upgraded, 1 newly installed, 0 to remove and 3 not upgraded.
Inst libnew1 (1.0-1 Ubuntu:24.04/noble-security [amd64])
Inst curl [8.5.0-1] (8.5.0-2 Ubuntu:24.04/noble-updates, Ubuntu:24.04/noble-security [amd64]) []
Inst tzdata [2024a-1] (2025b-1 Ubuntu:24.04/noble-updates [all]) [needs-security:amd64 ]
Conf curl (8.5.0-2 Ubuntu:24.04/noble-updates, Ubuntu:24.04/noble-security [amd64])
"""
DNF_CHECK_UPDATE_OUTPUT = """\
This system is not registered. See example.org for more.
Last metadata expiration check: 0:10:00 ago on Mon 01 Jan 2024.

bash.x86_64                 5.2.26-4.fc40          updates
a-package-with-a-very-long-name-indeed.noarch
                            2:1.0~rc1-1.fc40       updates
Obsoleting Packages
fresh.x86_64                2.0-1.fc40             updates
    stale.x86_64            1.0-1.fc40             @System
Security: kernel-6.8.5-301.fc40.x86_64 is an installed security update
"""
NAMES = st.from_regex(r"[a-z][a-z0-9+.-]{0,40}", fullmatch=True)
NOW = 1_800_000_000


def test_apt_parser_separates_upgrades_from_kept_back():
    pending, kept_back_names = apt.parse_simulation(APT_SIMULATION_OUTPUT)
    assert pending == (
        PackageUpdate("curl", "8.5.0-2", True),
        PackageUpdate("tzdata", "2025b-1", False),
    )
    assert kept_back_names == ("gnome-shell", "pinned", "stuck:i386")


@pytest.mark.parametrize(
    "output", ["", "2 aktualisiert, 0 neu installiert", APT_SIMULATION_OUTPUT[:330]]
)
def test_apt_unparsable_output_raises_host_error(output):
    with pytest.raises(HostError):
        apt.parse_simulation(output)


def test_dnf_parser_handles_banners_wrapped_rows_and_obsoletes():
    assert dnf.parse_check_update(CommandResult(100, DNF_CHECK_UPDATE_OUTPUT, "")) == {
        "bash.x86_64": "5.2.26-4.fc40",
        "a-package-with-a-very-long-name-indeed.noarch": "2:1.0~rc1-1.fc40",
    }


@pytest.mark.parametrize(
    "result", [CommandResult(1, "", "Error: no cache"), CommandResult(100, "???", "")]
)
def test_dnf_failure_or_unparsable_output_raises_host_error(result):
    with pytest.raises(HostError):
        dnf.parse_check_update(result)


@given(st.dictionaries(NAMES, st.sampled_from([" ", "\t", "\n     "]), min_size=1, max_size=5))
def test_dnf_parser_accepts_any_column_separator(separators):
    rows = "".join(
        f"{name}.x86_64{separator}1:2.3-4.el9{separator}base \n"
        for name, separator in separators.items()
    )
    available_versions = dnf.parse_check_update(
        CommandResult(100, f"Loaded plugins: a, b\n\n{rows}", "")
    )
    assert available_versions == {f"{name}.x86_64": "1:2.3-4.el9" for name in separators}


@given(
    st.lists(
        st.sampled_from((APT_SIMULATION_OUTPUT + DNF_CHECK_UPDATE_OUTPUT).splitlines()) | st.text()
    )
)
def test_parsers_on_corrupt_output_return_or_raise_host_error(lines):
    text = "\n".join(lines)
    for parse in (
        apt.parse_simulation,
        lambda t: dnf.parse_check_update(CommandResult(100, t, "")),
    ):
        try:
            result = parse(text)
        except HostError:
            continue
        assert result


def test_dnf_reboot_reasons_are_parsed_from_output_text():
    output = "Core libraries have been updated:\n  * glibc\n\nReboot is required to use them.\n"
    assert dnf.parse_reboot_reasons(output) == ("glibc",)
    assert dnf.parse_reboot_reasons("No such command: needs-restarting.") == ()


def test_kernel_installed_after_boot_requires_reboot(tmp_path):
    for name in ("vmlinuz-6.1.0-9", "vmlinuz-0-rescue-abc"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    assert list_kernels_pending_reboot(tmp_path, "6.1.0-9", time.time() - 60) == ("kernel 6.1.0-9",)
    assert list_kernels_pending_reboot(tmp_path, "6.1.0-9", time.time() + 60) == ()
    assert list_kernels_pending_reboot(tmp_path, "the-outer-machines", 0) == ()


def build_report(age_days=1, **fields):
    refreshed_at = None if age_days is None else Timestamp(NOW - age_days * DAY)
    return evaluate_updates(UpdateStatus("apt", refreshed_at, **fields), 7 * DAY, NOW)


def test_non_security_held_and_phased_updates_are_ok():
    report = build_report(pending=(PackageUpdate("vim", "9"),), held=("a",), phased=("b", "c"))
    assert report.status is Status.OK
    assert report.summary == "1 update pending, 0 for security; 1 held; 2 phased"
    assert (report.details["pending"], report.details["lists_age_s"]) == (1, DAY)


def test_security_updates_and_required_reboot_are_warnings():
    report = build_report(pending=(PackageUpdate("curl", "8", True),), reboot_reasons=("libc6",))
    assert [(f.kind, f.severity) for f in report.findings] == [
        ("security_updates", Status.WARNING),
        ("reboot_needed", Status.WARNING),
    ]


@pytest.mark.parametrize("age_days", [8, None, -30])
def test_stale_lists_make_pending_count_unknown(age_days):
    report = build_report(age_days)
    assert report.status is Status.UNKNOWN
    assert report.details["pending"] is None
    assert "up to date" not in report.summary


def test_unsupported_package_manager_has_no_findings():
    report = evaluate_updates(None, 7 * DAY, NOW)
    assert not report.findings
    assert report.summary.startswith("not checked")
    assert report.details["pending"] is None


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")
def test_apt_flags_superseded_fix_and_uses_security_list_mtime(tmp_path, monkeypatch):
    def format_packages(versions, extra="Filename: a.deb\nSize: 1"):
        return "".join(
            f"Package: {name}\nVersion: {version}\nArchitecture: all\n{extra}\n\n"
            for name, version in versions.items()
        )

    suites = {"os-security": {"unfixed": 2, "fixed": 1}, "os-updates": {"unfixed": 3, "fixed": 3}}
    lists_directory = tmp_path / "var/lib/apt/lists"
    sources_file = tmp_path / "etc/apt/sources.list"
    lists_directory.mkdir(parents=True)
    sources_file.parent.mkdir(parents=True)
    entry = "deb [trusted=yes arch=all] http://example.invalid {} main\n"
    sources_file.write_text("".join(map(entry.format, suites)))
    for suite, versions in suites.items():
        path = lists_directory / f"example.invalid_dists_{suite}_main_binary-all_Packages"
        path.write_text(format_packages(versions))
        os.utime(path, (NOW, NOW - 200 * DAY if "security" in suite else NOW))
    status_file = tmp_path / "status"
    status_file.write_text(
        format_packages({"unfixed": 1, "fixed": 1}, "Status: install ok installed")
    )
    (tmp_path / "apt.conf").write_text(f'Dir "{tmp_path}"; Dir::State::status "{status_file}";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setattr(apt, "_LISTS_DIRECTORY", lists_directory)
    update_status = apt.read_update_status()
    assert set(update_status.pending) == {
        PackageUpdate("unfixed", "3", True),
        PackageUpdate("fixed", "3", False),
    }
    assert update_status.refreshed_at == NOW - 200 * DAY


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (CommandResult(0, "Reboot should not be necessary.\n", ""), False),
        (CommandResult(1, "", "No such command: needs-restarting."), False),
        (CommandResult(1, "", "Cache-only enabled but no cache for repository"), None),
    ],
)
def test_dnf_needs_restarting_failure_is_unknown(result, expected):
    report = build_report(reboot_error=dnf.get_reboot_error(result))
    assert report.details["reboot_needed"] is expected
    assert report.status is (Status.UNKNOWN if expected is None else Status.OK)
