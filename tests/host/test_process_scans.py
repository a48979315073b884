"""A process that exits or denies access during a scan is omitted."""

import os

import psutil
import pytest

from autoops.host import processes


@pytest.mark.parametrize("error_type", [psutil.NoSuchProcess, psutil.AccessDenied])
def test_swap_scan_omits_process_that_raises_psutil_error(monkeypatch, error_type):
    def get_swapped_bytes(pid):
        if pid != os.getpid():
            raise error_type(pid)
        return 4096

    monkeypatch.setattr(processes.native, "get_swapped_bytes", get_swapped_bytes)

    assert processes.list_top_swap() == [(processes.get_summary(os.getpid()), 4096)]


def test_summary_without_permission_has_placeholder(monkeypatch):
    def deny_access(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "username", deny_access)

    assert processes.get_summary(os.getpid()).user == "?"
