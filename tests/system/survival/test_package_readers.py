"""Property tests: package manager output is parsed correctly, and corrupt rows are skipped."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from autoops.host.commands import CommandResult
from autoops.host.linux import apt, dnf, dpkg, rpm
from autoops.host.types.updates import PackageUpdate

NAMES = st.builds("{}{}".format, st.text("az09", min_size=1), st.text("az09.+-", max_size=8))
PACKAGES = st.builds("{}{}".format, NAMES, st.sampled_from(["", ":amd64", ":i386"]))
VERSIONS = st.sampled_from(["1", "2:1.0~rc1-1+deb12u1", "0.1+git2.a-3ubuntu0.1"])
PATHS = st.text("a :,\\\r\t\x0b\x85é", min_size=1, max_size=6).map("/etc/{}".format)
DIGEST = "0123456789abcdef" * 2


@given(st.dictionaries(PACKAGES, st.tuples(VERSIONS, st.booleans())), st.lists(PACKAGES))
def test_apt_parse_simulation_returns_upgrades_and_kept_back(upgrades, kept_back_names):
    text = "The following packages have been kept back:\n" * bool(kept_back_names)
    text += "".join(
        f"  {' '.join(kept_back_names[index : index + 2])}\n"
        for index in range(0, len(kept_back_names), 2)
    )
    text += f"{len(upgrades)} upgraded, 0 newly installed, 0 to remove\n"
    for name, (version, is_security) in upgrades.items():
        origin = "Debian-Security:12/stable-security" if is_security else "Debian:12.5/stable"
        text += f"Inst {name} [0.1] ({version} {origin} [amd64]) [libsecurity:amd64 ]\n"
    updates = tuple(PackageUpdate(name, *fields) for name, fields in upgrades.items())
    assert apt.parse_simulation(text) == (updates, tuple(kept_back_names))


@given(st.lists(NAMES, min_size=1), st.booleans())
def test_dnf_reboot_reasons_are_empty_unless_reboot_required(names, is_reboot_required):
    text = "Core libraries or services have been updated since boot-up:\n"
    text += "".join(f"  * {name}\n" for name in names)
    text += "\nReboot is required" if is_reboot_required else "\nReboot should not be necessary."
    assert dnf.parse_reboot_reasons(text) == tuple(names) * is_reboot_required


@given(st.lists(PACKAGES, min_size=1, max_size=3), PATHS)
def test_dpkg_parse_owners_skips_diversions(owners, path):
    diversions = f"diversion by dash from: {path}\nlocal diversion to: {path}.real\n"
    assert dpkg.parse_owners(f"{diversions}{', '.join(owners)}: {path}\n") == owners


@given(st.lists(PATHS, unique=True))
def test_dpkg_list_package_files_returns_paths_and_digests(paths):
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(dpkg, "DATABASE_DIRECTORY", Path(directory)),
        patch.object(dpkg, "_read_conffiles", dict),
    ):
        (info_directory := Path(directory, "info")).mkdir()
        formatters = {"list": "{}\n".format, "md5sums": lambda path: f"{DIGEST}  {path[1:]}\n"}
        for suffix, format_line in formatters.items():
            (info_directory / f"demo:amd64.{suffix}").write_bytes(
                os.fsencode("".join(map(format_line, paths)))
            )
        records = [
            (record.path, record.package, record.digest)
            for record in dpkg.list_package_files("/etc", 0)
        ]
    assert records == [(path, "demo", f"md5:{DIGEST}") for path in paths]


@contextmanager
def mock_rpm_output(*outputs):
    with (
        patch.object(rpm, "_find_database", lambda: (Path("/var/lib/rpm"), 1)),
        patch.object(
            rpm.commands, "run", side_effect=[CommandResult(0, text, "") for text in outputs]
        ),
    ):
        yield


CELLS = st.sampled_from(["", "(none)", "error:", "²", "9" * 400]) | st.text(max_size=3)
CORRUPT_ROWS = st.lists(st.lists(CELLS, max_size=6).map("\t".join), max_size=3).map("\n".join)


@given(CORRUPT_ROWS)
def test_rpm_list_changes_skips_corrupt_rows(corrupt_rows):
    with mock_rpm_output(f"{corrupt_rows}\n1900000000\tdemo\t1-2\n"):
        assert list(rpm.list_changes(0))[-1].summary == "package demo 1-2 was installed"


@given(CORRUPT_ROWS, PATHS)
def test_rpm_list_package_files_skips_corrupt_rows(corrupt_rows, path):
    with mock_rpm_output("demo\n", f"{corrupt_rows}\ndemo\t1900000000\t\t{DIGEST}\t{path}\n"):
        last_record = list(rpm.list_package_files("", 0))[-1]
    assert (last_record.path, last_record.package) == (path, "demo")
    assert last_record.digest == f"md5:{DIGEST}"
