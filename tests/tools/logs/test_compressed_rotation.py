import bz2
import gzip
import lzma
import os
import shutil
import subprocess
from compression import zstd

import pytest

from autoops.model import Status
from autoops.tools.logs import olddir

COMPRESSORS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}


def compress_log(log_fixture, name, mtime_s):
    """Move the content of `app.log` to the compressed file `name`, and truncate `app.log`."""
    log_path, target = log_fixture.directory / "app.log", log_fixture.directory / name
    target.write_bytes(COMPRESSORS[name.rpartition(".")[2]].compress(log_path.read_bytes()))
    os.utime(target, (mtime_s, mtime_s))
    log_path.write_bytes(b"")


@pytest.mark.parametrize("extension", COMPRESSORS)
@pytest.mark.parametrize("initial_count", [0, 30_000])
def test_unread_lines_are_counted_once_after_two_rotations(log_fixture, extension, initial_count):
    log_fixture.append_errors(100)
    compress_log(log_fixture, f"app.log-20250301.{extension}", 1000)
    log_fixture.append_errors(initial_count)
    log_fixture.configure_log()
    log_fixture.run_check()
    log_fixture.append_errors(50)
    compress_log(log_fixture, f"app.log-20250302.{extension}", 2000)
    log_fixture.append_errors(7)
    compress_log(log_fixture, f"app.log-20250303.{extension}", 3000)
    assert [log_fixture.count_matches(), log_fixture.count_matches()] == [57, 57]


def test_corrupt_rotation_is_unknown(log_fixture):
    log_fixture.append_data("")
    log_fixture.configure_log()
    log_fixture.run_check()
    log_fixture.append_data(gzip.compress(b"ERROR down\n" * 50)[:20], "app.log.1.gz")
    (finding,) = log_fixture.run_check().findings
    assert finding.severity is Status.UNKNOWN
    assert "app.log.1.gz" in finding.summary


def test_rotation_of_other_log_with_same_name_is_not_counted(log_fixture):
    (log_fixture.directory / "backup").mkdir()
    log_fixture.append_data("")
    log_fixture.append_data("", "backup/app.log")
    log_fixture.configure_log()
    log_fixture.run_check()
    log_fixture.append_data("ERROR down\n" * 50, "backup/app.log.1")
    log_fixture.append_errors(1)
    assert log_fixture.count_matches() == 1


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("path", ["app.log", "app.log*"])
@pytest.mark.parametrize("directory", ["", "old", "{}/elsewhere"])
@pytest.mark.parametrize(
    "options", ["create", "copytruncate", "create\ndelaycompress", "copytruncate\nnocompress"]
)
def test_logrotate_counts_each_line_once(
    log_fixture, tmp_path, monkeypatch, path, directory, options
):
    config = tmp_path / "logrotate.conf"
    if directory:
        options += f"\ncreateolddir\nolddir {directory.format(tmp_path)}"
    if directory != "old":  # that one is found by its name
        monkeypatch.setattr(olddir, "_LOGROTATE_FILE", config)
    config.write_text(f"{log_fixture.directory}/app.log {{\nrotate 5\ncompress\n{options}\n}}\n")
    config.chmod(0o600)
    log_fixture.append_data("")
    log_fixture.configure_log(path)
    log_fixture.run_check()
    expected_count = 0
    for read_count, unread_count in ((0, 5), (3, 4), (0, 0), (0, 2), (1, 0)):
        log_fixture.append_errors(read_count)
        log_fixture.run_check()
        log_fixture.append_errors(unread_count)
        subprocess.run(["logrotate", "-f", "-s", tmp_path / "status", config], check=True)
        expected_count += read_count + unread_count
        assert log_fixture.count_matches() == expected_count
