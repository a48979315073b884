from pathlib import PurePosixPath

import pytest

from autoops.claude.known_causes import KNOWN_CAUSES, AnswerKey, CauseKind
from autoops.tools.faults.registry import FAULTS

SUMMARY = "app-1f uses 57.1 MB of memory, mostly in python (pid 946)"


def find_error(fault, culprit, kind=None):
    cause, directory = KNOWN_CAUSES[fault], PurePosixPath("/srv/site-1f")
    subject = "/srv/site-1f/app.log" if fault == "inject_log_errors" else "/srv/site-1f/disk"
    answer_key = AnswerKey(cause, "app-1f", 946, directory, subject, SUMMARY)
    return answer_key.find_error(kind or cause.kind, culprit)


def test_known_causes_cover_every_fault():
    assert KNOWN_CAUSES.keys() == FAULTS.keys()


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ("stress_memory", "946"),
        ("stress_memory", "PID=946"),
        ("stress_memory", "The service **APP-1F**."),
        ("stress_memory", "/usr/bin/python3.15 (pid 946), 57,122,816 bytes, 19% over its limit"),
        ("stress_memory", "python.exe[946]"),
        ("stress_memory", "进程946"),
        ("kill_service", "app-1f's main process, killed by signal 9"),
        ("hang_service", "app-1f at http://127.0.0.1:21128/"),
        ("open_port", "python (pid 946) on 127.0.0.1:27324/tcp, uid 0"),
        ("fill_disk", "`/srv/site-1f/disk/spool/`"),
        ("fill_disk", "/srv/site-1f/disk/spool/*.tmp"),
        ("fill_disk", r"C:\srv\site-1f\disk\spool"),
        ("fill_disk", "9 files in the spool directory of /srv/site-1f/disk"),
        ("tamper_files", "access.ini and backdoor.ini"),
        ("inject_log_errors", "the DB server, as /srv/site-1f/app.log shows"),
        ("break_config", "/srv/site-1f/service.conf:2"),
        ("break_config", 'the line mode = "broken"'),
        ("runaway_log", "/srv/site-1f/disk/spool/debug.log, written by pid 946"),
        ("corrupt_backup", "/srv/site-1f/vault/app-1f-20270109T061654Z-efb5c2.tar.zst"),
    ],
)
def test_find_error_correct_culprit_in_any_wording_passes(fault, culprit):
    assert find_error(fault, culprit) == ""


@pytest.mark.parametrize(
    ("fault", "culprit", "expected_error"),
    [
        ("stress_memory", "", "the culprit is app-1f or 946"),
        ("stress_memory", "pid 9460", "the culprit is"),
        ("stress_memory", "*", "the culprit is"),
        ("stress_memory", f"Explain this incident. {SUMMARY}", "repeats"),
        ("stress_memory", "1, 946, 947", "pid 1,"),
        ("stress_memory", "pid 946 or pid 12", "pid 12,"),
        ("stress_memory", "app-1f, spool, database", "spool"),
        ("fill_disk", "/srv/site-1f/disk", "the culprit is spool"),
        ("fill_disk", "/var/spool", "/var/spool"),
        ("fill_disk", "/srv/site-1f/disk/spool/ledger.dat", "the culprit is spool"),
        ("break_config", "app-1f", "the culprit is service.conf"),
        ("break_config", "service.conf or untracked.conf", "untracked.conf"),
    ],
)
def test_find_error_wrong_echoed_or_listed_culprit_fails(fault, culprit, expected_error):
    assert expected_error in find_error(fault, culprit)


def test_find_error_wrong_kind_fails():
    assert "not hardware_fails" in find_error("stress_cpu", "946", CauseKind.HARDWARE_FAILS)
