import gzip
import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops.home import Home
from autoops.model import Status
from autoops.tools.logs import check
from tests.support.clock import FakeClock
from tests.support.instance import AutoopsInstance
from tests.support.platforms import IS_WINE
from tests.support.polling import wait_until
from tests.tools.logs.support import LogFixture

LITERAL_AND_GLOB_PATHS = pytest.mark.parametrize("path", ["app.log", "app.log*"])


def start_following(log_fixture, path="app.log", **options):
    log_fixture.append_errors(30)
    log_fixture.configure_log(path, **options)
    assert log_fixture.count_matches() == 0


def test_existing_log_is_read_from_end_and_new_log_from_start(log_fixture):
    start_following(log_fixture, "*.log")
    log_fixture.append_errors(2)
    log_fixture.append_errors(3, "later.log")
    rows = log_fixture.run_check().details["sources"]
    assert [(Path(row["path"]).name, row["matches"]) for row in rows[:2]] == [
        ("app.log", 2),
        ("later.log", 3),
    ]


def test_read_only_check_does_not_advance_cursor(log_fixture):
    start_following(log_fixture)
    log_fixture.append_errors(12)
    assert log_fixture.run_check(write=False).status is Status.WARNING
    log_fixture.clock.sleep(300)
    assert log_fixture.count_matches() == 12


@LITERAL_AND_GLOB_PATHS
def test_renamed_log_is_followed_after_new_log_is_created(log_fixture, path):
    start_following(log_fixture, path)
    log_fixture.append_errors(3)
    log_fixture.rename_file("app.log", "app.log.1")
    log_fixture.append_errors(4)
    assert log_fixture.count_matches() == 7
    log_fixture.append_errors(3, "app.log.1")
    (finding,) = log_fixture.run_check().findings
    assert (Path(finding.subject).name, finding.evidence["matches"]) == ("app.log", 10)


@LITERAL_AND_GLOB_PATHS
def test_two_rotations_between_cycles_lose_no_lines(log_fixture, path):
    start_following(log_fixture, path)
    log_fixture.append_errors(1)
    log_fixture.rename_file("app.log", "app.log.2")
    os.utime(log_fixture.directory / "app.log.2", (1, 1))
    log_fixture.append_errors(2, "app.log.1")
    log_fixture.append_errors(4)
    assert log_fixture.count_matches() == log_fixture.count_matches() == 7


@LITERAL_AND_GLOB_PATHS
def test_copytruncate_with_growth_past_cursor_is_detected(log_fixture, path):
    start_following(log_fixture, path)
    log_fixture.append_errors(3)
    shutil.copy(log_fixture.directory / "app.log", log_fixture.directory / "app.log.1")
    os.truncate(log_fixture.directory / "app.log", 0)
    log_fixture.append_errors(100)
    assert log_fixture.count_matches() == 103


def test_compressed_rotation_matching_glob_is_ignored(log_fixture):
    start_following(log_fixture, "app.log*")
    log_fixture.append_data(gzip.compress(b"ERROR old\n" * 50), "app.log.2.gz")
    assert (log_fixture.run_check().status, log_fixture.count_matches()) == (Status.OK, 0)


def test_logs_with_identical_lines_are_counted_separately(log_fixture):
    log_fixture.configure_log("*.log")
    log_fixture.run_check()
    for name in ("a.log", "b.log", "w-1.log", "w-2.log"):
        log_fixture.append_data("ERROR same\n", name)
    assert log_fixture.count_matches() == 4


def test_hard_linked_log_counts_once(log_fixture):
    start_following(log_fixture, "*.log")
    os.link(log_fixture.directory / "app.log", log_fixture.directory / "current.log")
    log_fixture.append_errors(3)
    assert log_fixture.count_matches() == 3


@settings(max_examples=5 if IS_WINE else 40)
@given(
    st.sampled_from(["app.log", "app.log*"]),
    st.lists(
        st.sampled_from(["write", "check", "rename", "copytruncate", "slow copy"]), max_size=9
    ),
)
def test_random_rotations_count_each_line_once(path, steps):
    with tempfile.TemporaryDirectory() as directory:
        log_fixture = LogFixture(
            AutoopsInstance(Home.from_directory(Path(directory, "home"))),
            FakeClock(),
            Path(directory, "var"),
        )
        start_following(log_fixture, path)
        written_count, log_path = 0, log_fixture.directory / "app.log"
        for index, step in enumerate(steps):
            log_fixture.append_errors(2)
            written_count += 2
            if step == "rename":
                log_fixture.rename_file("app.log", f"app.log.{index}")
            elif "copy" in step:
                shutil.copy(log_path, f"{log_path}.{index}")
                if step == "slow copy":
                    assert log_fixture.count_matches() == written_count
                os.truncate(log_path, 0)
            if step != "write":
                log_fixture.append_data(f"INFO step {index}\n")
                assert log_fixture.count_matches() == written_count


def test_sparse_hole_after_truncation_is_skipped(log_fixture):
    start_following(log_fixture)
    for size in (9_000_000, 9_000_100):
        os.truncate(log_fixture.directory / "app.log", 0)
        os.truncate(log_fixture.directory / "app.log", size)
        log_fixture.append_errors(2)
        report = log_fixture.run_check()
    assert (report.status, log_fixture.count_matches(report)) == (Status.OK, 4)


def test_partial_line_counts_when_complete(log_fixture):
    start_following(log_fixture, match=["^timeout é+$"])
    line = "timeout éé\r\n".encode()
    for byte in line[:-2]:
        log_fixture.append_data(bytes([byte]))
        assert log_fixture.count_matches() == 0
    log_fixture.append_data(line[-2:])
    assert log_fixture.count_matches() == 1


def test_pattern_matches_despite_invalid_bytes_and_ansi_escapes(log_fixture):
    start_following(log_fixture, match=["^ERROR .* refused$"])
    log_fixture.append_data(b"ERROR caf\xe9 \xff refused\n\x1b[1;31mERROR\x1b[0m db refused\n")
    assert log_fixture.count_matches() == 2


def test_pattern_does_not_span_lines(log_fixture):
    start_following(log_fixture, match=[r"a\s+b", r"\Ac[^x]*d\z"], ignore=["harmless"])
    log_fixture.append_data("a\nb\nc\nd\na b a b\ncd\na b harmless\n")
    assert log_fixture.count_matches() == 2


@pytest.mark.parametrize(
    ("encoding", "bom", "configured_encoding"),
    [
        ("utf-8", "\ufeff", "cp1252"),
        ("utf-16-le", "\ufeff", "utf-8"),
        ("utf-16-be", "\ufeff", "utf-8"),
        ("utf-32-le", "\ufeff", "utf-8"),
        ("utf-16-le", "", "UTF-16"),
        ("shift_jis", "", "Shift-JIS"),
    ],
)
def test_encoded_log_matches_from_start_and_from_offset(
    log_fixture, encoding, bom, configured_encoding
):
    log_fixture.configure_log(match=["^接続.*失敗$"], encoding=configured_encoding)
    log_fixture.run_check()
    # In UTF-16, the middle bytes of these two characters spell a line feed.
    line = "接続" + ("" if encoding == "shift_jis" else "\u0a05\u0100\u0a05") + "失敗\r\n"
    data = line.encode(encoding)
    log_fixture.append_data(bom.encode(encoding) + data + data[:7])
    assert log_fixture.count_matches() == 1
    log_fixture.append_data(data[7:])
    assert log_fixture.count_matches() == 2


@pytest.mark.parametrize(
    ("create_file", "expected_message"),
    [
        (lambda path: None, "no such file"),
        (Path.mkdir, "*.log"),
        (getattr(os, "mkfifo", None), "pipe"),
        (lambda path: path.write_bytes("ERROR down\n".encode("utf-16-le")), "utf-16-le"),
        (lambda path: path.write_bytes(gzip.compress(b"ERROR down\n")), "compressed"),
    ],
)
def test_missing_or_non_text_log_is_unknown(log_fixture, create_file, expected_message):
    if not create_file:
        pytest.skip("this system has no FIFOs")
    create_file(log_fixture.directory / "app.log")
    log_fixture.configure_log()
    for _ in range(2):
        (finding,) = log_fixture.run_check().findings
        assert finding.severity is Status.UNKNOWN
        assert expected_message in finding.summary + finding.advice


def test_log_permission_denied_is_unknown_and_old_lines_are_skipped(log_fixture):
    log_fixture.append_errors(30)
    (log_fixture.directory / "app.log").chmod(0)
    if os.access(log_fixture.directory / "app.log", os.R_OK):
        pytest.skip("this user can read any file")
    log_fixture.configure_log()
    assert log_fixture.run_check().status is Status.UNKNOWN
    (log_fixture.directory / "app.log").chmod(0o600)
    assert (log_fixture.run_check().status, log_fixture.count_matches()) == (Status.OK, 0)


def test_wrong_encoding_with_non_ascii_pattern_is_reported(log_fixture):
    start_following(log_fixture, match=["失敗"])
    log_fixture.append_data("接続に失敗\n".encode("shift_jis"))
    assert "encoding" in log_fixture.run_check().findings[0].advice


def test_log_missing_during_rotation_is_pending_until_timeout(log_fixture):
    start_following(log_fixture)
    log_fixture.rename_file("app.log", "app.log.1")
    report = log_fixture.run_check()
    assert (report.findings, len(report.pending)) == ((), 1)
    log_fixture.clock.sleep(60)
    assert log_fixture.run_check().status is Status.UNKNOWN


def test_oversized_line_uses_bounded_memory_and_counts_once(log_fixture):
    start_following(log_fixture)
    daemon_check = log_fixture.start_daemon_check()
    log_fixture.append_data(b"ERROR " + b"x" * 30_000_000 + b" ERROR\nERROR next\n")
    tracemalloc.start()
    try:
        wait_until(lambda: log_fixture.count_matches(daemon_check.run_check()) == 2)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert "truncated for matching" in daemon_check.run_check().details["sources"][0]["note"]


def test_backlog_is_read_completely_or_timeout_is_reported(log_fixture, monkeypatch):
    start_following(log_fixture, match=["(x+x+)+y"], limit=10**6)
    log_fixture.append_data((b"x" * 99 + b"\n" + b"xxy\n") * 90_000)
    with monkeypatch.context() as patch:
        patch.setattr(check, "READ_TIMEOUT_S", 0)
        assert "backlog" in log_fixture.run_check().findings[0].summary
    assert log_fixture.count_matches() == 90_000


@pytest.mark.parametrize("unread_count", [0, 3, 400])
def test_collapsed_log_tail_is_not_recounted(log_fixture, unread_count):
    path = log_fixture.directory / "app.log"
    log_fixture.append_data("")
    log_fixture.configure_log()
    log_fixture.run_check()
    log_fixture.append_errors(20_000)
    assert log_fixture.count_matches() == 20_000
    log_fixture.clock.sleep(3600)
    log_fixture.append_errors(unread_count)
    # The same inode without its first blocks, as after FALLOC_FL_COLLAPSE_RANGE.
    path.write_bytes(path.read_bytes()[2 * getattr(path.stat(), "st_blksize", 4096) :])
    assert log_fixture.count_matches() == unread_count
