"""Very large inputs open one incident and use bounded memory."""

import os
import subprocess
import sys

import pytest

from autoops.host import commands
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.processes import build_python_command

pytestmark = requires_linux("it reads a child's peak memory")
LONG_MARKS = [pytest.mark.long, pytest.mark.timeout(1800)]
MAX_RSS_KIB = 150_000
PEAK_RSS_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_cycle_peak_kib(instance):
    """Measure through a small parent process, because a child inherits its parent's peak RSS."""
    command = [sys.executable, "-m", "autoops", *instance.home.cli_arguments, "cycle", "monitoring"]
    wrapped_command = build_python_command(PEAK_RSS_SCRIPT, *command)
    return int(subprocess.check_output(wrapped_command, env=instance.env))


@pytest.mark.parametrize("megabytes", [4, pytest.param(1000, marks=LONG_MARKS)])
def test_huge_log_with_pathological_pattern_uses_bounded_memory(instance, tmp_path, megabytes):
    (log := tmp_path / "app.log").touch()
    instance.write_config(
        f"{build_checks_config('logs')}[[log]]\npath = '{log}'\nmatch = ['^(a+)+$', '(a|aa)*b$']"
    )
    instance.run_cli("cycle", "monitoring")
    with log.open("wb") as file:
        file.writelines(b"a" * 1_000_000 for _ in range(megabytes))
        file.write(b"!\n")
        file.writelines((b"a" * 60 + b"!\naab\n") * 1000 for _ in range(megabytes))

    peak_kib = measure_cycle_peak_kib(instance)

    log.unlink()
    assert [i.finding.kind for i in instance.list_incidents(str(log))] == ["error_burst"]
    assert peak_kib < MAX_RSS_KIB


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_100000_changed_files_open_one_incident(instance, tmp_path):
    files = [tmp_path / "tree" / str(n % 100) / str(n) for n in range(100_000)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    instance.write_config(f"{build_checks_config('files')}[[watch]]\npath = '{tmp_path / 'tree'}'")
    instance.run_cli("cycle", "monitoring")
    for file in files:
        file.chmod(0o700)

    peak_kib = measure_cycle_peak_kib(instance)

    [incident] = instance.list_incidents()
    assert incident.finding.evidence["counts"]["changed"] == len(files)
    assert peak_kib < MAX_RSS_KIB


def test_directory_over_depth_limit_reports_unknown_with_reason(instance, tmp_path):
    (root := tmp_path / "deep").mkdir()
    directory_fd = os.open(root, os.O_RDONLY)
    try:
        for _ in range(2000):
            os.mkdir("dd", dir_fd=directory_fd)
            parent_fd, directory_fd = directory_fd, os.open("dd", os.O_RDONLY, dir_fd=directory_fd)
            os.close(parent_fd)
        with open(os.open("big", os.O_CREAT | os.O_WRONLY, dir_fd=directory_fd), "wb") as file:
            file.write(os.urandom(20_000_000))
        instance.write_config(
            f"{build_checks_config('health')}[[disk]]\npath = '{root}'\nsize = '20MB'"
        )
        anomalies = instance.run_json("check", exit_code=None)["anomalies"]
    finally:
        os.close(directory_fd)
        commands.run(["rm", "-rf", str(root)], timeout_s=120)  # too deep for pytest's own cleanup
    [finding] = [finding for finding in anomalies if finding["subject"] == str(root)]
    assert (finding["kind"], "the path is too long" in finding["summary"]) == ("unknown", True)


def test_commands_run_in_c_locale(monkeypatch):
    for name in ("LANG", "LC_ALL", "LANGUAGE"):
        monkeypatch.setenv(name, "ja_JP.UTF-8")
    environment = commands.run(["env"], timeout_s=60).stdout
    assert "LC_ALL=C.UTF-8" in environment
    assert "ja_JP" not in environment
