"""Tests with a real dpkg, a private database, and a package in a temporary directory."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.host import packages
from autoops.host.linux import dpkg, locks
from autoops.tools.files import tracker
from autoops.tools.files.check import FilesCheck
from autoops.units import Timestamp
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.tools.files.support import wait_for_next_tick

BUILD_SCRIPT = """
set -e; cd "$(mktemp -d)"; mkdir -p p/DEBIAN "p$1"
printf '%s: %s\\n' Package demo Version "$2" Architecture all Maintainer - Description demo \\
    > p/DEBIAN/control
for name in demo.conf program "only-in-$2" "lib.so.$2"; do echo "$name $2" > "p$1/$name"; done
echo constant > "p$1/constant"; ln -s "lib.so.$2" "p$1/lib.so"; chmod -R u=rwX,go=rX p
echo "$1/demo.conf" > p/DEBIAN/conffiles
[ -z "$4" ] || { printf '#!/bin/sh\\n%s\\n' "$4" > p/DEBIAN/postinst; chmod 755 p/DEBIAN/postinst; }
dpkg-deb --build -Znone p "$3" > /dev/null; rm -r "$PWD"
"""


@pytest.fixture
def run_dpkg(tree_without_baseline, tmp_path, monkeypatch):
    if os.geteuid() != 0 or not shutil.which("dpkg-deb"):
        pytest.skip("needs root and dpkg")
    database = tmp_path / "dpkg"
    for name in ("info", "updates"):
        (database / name).mkdir(parents=True)
    (database / "status").touch()
    monkeypatch.setattr(dpkg, "DATABASE_DIRECTORY", database)
    monkeypatch.setattr(dpkg, "LOG_FILE", tmp_path / "dpkg.log")

    def install_version(version, postinst=""):
        package_path = tmp_path / "demo.deb"
        subprocess.run(
            [
                "sh",
                "-c",
                BUILD_SCRIPT,
                "sh",
                tree_without_baseline.path,
                version,
                package_path,
                postinst,
            ],
            check=True,
        )
        options = [f"--admindir={database}", f"--log={dpkg.LOG_FILE}", "--force-confold"]
        subprocess.run(["dpkg", *options, "-i", package_path], check=True, capture_output=True)

    return install_version


@pytest.fixture
def install_package(tree_without_baseline, run_dpkg):
    run_dpkg("1")
    assert tree_without_baseline.check_for_finding() is None
    return run_dpkg


@contextmanager
def hold_dpkg_lock():
    with open(dpkg.DATABASE_DIRECTORY / "lock-frontend", "w") as lock:
        assert locks.try_lock(lock.fileno(), 0)
        yield


def test_upgrade_is_accepted_with_one_change_record(tree_without_baseline, install_package):
    install_package("2")
    assert tree_without_baseline.check_for_finding(write=False) is None
    report = tree_without_baseline.run_check()
    assert report.findings == ()
    assert [change.summary for change in report.changes] == [
        f"the package manager changed 7 files in {tree_without_baseline.path} (demo)"
    ]
    assert tree_without_baseline.run_check().changes == ()


def test_manual_edits_during_upgrade_yield_finding(tree_without_baseline, install_package):
    (tree_without_baseline / "sub/b.conf").unlink()
    (tree_without_baseline / "demo.conf").write_text("mine")
    install_package("2")
    (tree_without_baseline / "program").write_text("backdoor")
    (tree_without_baseline / "constant").unlink()
    (tree_without_baseline / "only-in-2").chmod(0o4755)
    (tree_without_baseline / "extra").write_text("x")
    assert tree_without_baseline.get_differences() == {
        "sub/b.conf": "removed",
        "constant": "removed",
        "demo.conf": "changed",
        "program": "changed",
        "only-in-2": "added",
        "extra": "added",
    }


def test_finding_during_package_operation_is_deferred_until_timeout(
    tree_without_baseline, install_package, clock
):
    tree_without_baseline.configure(clock=clock)
    with hold_dpkg_lock():
        (tree_without_baseline / "program").write_text("half unpacked")
        report = tree_without_baseline.run_check()
        assert (report.findings, report.pending) == ((), (tree_without_baseline.subject,))
        clock.sleep(tracker.MAX_CONFIRMATION_DEFERRAL_S + 1)
        assert tree_without_baseline.get_differences() == {"program": "changed"}


def test_daemon_during_upgrade_yields_no_finding(tree_without_baseline, install_package):
    files_check, reports = FilesCheck(tree_without_baseline.ctx), []
    files_check.subscribe(lambda: None)
    files_check.run_check()
    with closing(files_check), ThreadPoolExecutor() as pool:
        upgrade = pool.submit(install_package, "2")
        while not upgrade.done():
            reports.append(files_check.run_check())
            time.sleep(0.002)
        upgrade.result()
        wait_until(lambda: reports.append(files_check.run_check()) or not reports[-1].pending)
    assert [report.findings for report in reports if report.findings] == []
    assert [change.kind for report in reports for change in report.changes] == ["package"]


@pytest.mark.usefixtures("no_quiet_period")
def test_first_package_install_in_root_is_never_reverted(tree_without_baseline, run_dpkg):
    tree_without_baseline.configure("restore = true").run_cycle()
    with ThreadPoolExecutor() as pool:
        installation = pool.submit(run_dpkg, "1", "sleep 0.2")
        while not installation.done():
            assert tree_without_baseline.run_cycle() is None
        installation.result()
    assert (tree_without_baseline.run_cycle(), (tree_without_baseline / "program").read_text()) == (
        None,
        "program 1\n",
    )


@pytest.mark.usefixtures("no_quiet_period")
def test_package_script_changes_require_approval(tree_without_baseline, install_package):
    tree_without_baseline.configure("restore = true").run_cycle()
    install_package(
        "2",
        f"cd {tree_without_baseline.path}; echo key > generated; echo new > a.conf; rm sub/b.conf",
    )
    wait_for_next_tick()
    (tree_without_baseline / "backdoor").write_text("payload")
    tree_without_baseline.run_cycle()
    incident = tree_without_baseline.run_cycle()
    files = tree_without_baseline.read_files()
    assert (files["generated"], files["a.conf"]) == ("key\n", "new\n")
    assert not {"backdoor", "sub/b.conf"} & set(files)
    assert incident.pending_plan.approval_reason == "3 files changed during a package operation"


@pytest.mark.usefixtures("no_quiet_period")
def test_restore_during_package_operation_is_deferred(tree_without_baseline, install_package):
    tree_without_baseline.configure("restore = true").run_cycle()
    (tree_without_baseline / "backdoor").write_text("payload")
    tree_without_baseline.check_for_finding()
    with hold_dpkg_lock():
        tree_without_baseline.run_cycle()
        assert (tree_without_baseline / "backdoor").exists()
    tree_without_baseline.run_cycle()
    assert not (tree_without_baseline / "backdoor").exists()


@pytest.mark.parametrize(("first_word", "delay_s"), [("startup", 100), ("status", 0)])
def test_find_operation_start_reads_dpkg_log(tmp_path, monkeypatch, first_word, delay_s):
    monkeypatch.setattr(dpkg, "LOG_FILE", tmp_path / "dpkg.log")
    dpkg.LOG_FILE.write_text(f"2030-01-01 00:00:00 status a\n2030-01-01 00:02:00 {first_word} b\n")
    since = Timestamp.parse("2030-01-01 00:00:20")
    assert dpkg.find_operation_start(since) - since == pytest.approx(delay_s, abs=0.1)


def test_recent_changes_reads_dpkg_log(install_package):
    install_package("2")
    assert [change.summary for change in packages.list_recent_changes(time.time() - 3600)] == [
        "package demo 1 was installed",
        "package demo went from 1 to 2",
    ]
    assert packages.list_recent_changes(time.time() + 5) == []


@given(st.from_regex(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d") | st.text(), st.text())
def test_parse_log_malformed_line_does_not_affect_others(timestamp, suffix):
    text = f"{timestamp} upgrade a:all 1 2{suffix}\n2030-01-01 00:00:00 remove b:all 1 <none>\n"
    assert list(dpkg.parse_log(text, 0))[-1].summary == "package b 1 was removed"


@pytest.mark.host
def test_daemon_opens_incident_for_manual_edit_not_upgrade(host):
    for version in "12":
        host.run("sh", "-c", BUILD_SCRIPT, "sh", "/etc/demo", version, f"/root/demo{version}.deb")
    host.run("dpkg", "-i", "/root/demo1.deb")
    host.write_config(
        f'[[watch]]\npath = "/etc/demo"\nrestore = true\n{build_checks_config("files")}'
    )
    host.run_cli("accept", "/etc/demo")
    host.run_cli("install")
    host.run("dpkg", "-i", "/root/demo2.deb")
    host.write_file("/etc/demo/by-hand", "x")
    wait_until(lambda: not host.path_exists("/etc/demo/by-hand"))
    (incident,) = [
        incident for incident in host.run_json("incidents") if incident["check"] == "files"
    ]
    assert incident["evidence"]["counts"] == {"added": 1, "changed": 0, "removed": 0}
    assert host.read_file("/etc/demo/program") == "program 2\n"
