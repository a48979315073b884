"""LSASS is never inspected."""

import os

import psutil
import pytest

from autoops.host import processes
from autoops.host.windows.lsass import open_unless_lsass
from tests.support.platforms import requires_windows


def test_open_lsass_raises_permission_error(monkeypatch):
    assert open_unless_lsass(os.getpid()).environ()

    monkeypatch.setattr(psutil.Process, "name", lambda _: "LSASS.EXE")

    with pytest.raises(PermissionError, match="credentials"):
        open_unless_lsass(os.getpid())


@requires_windows
def test_command_line_of_lsass_is_not_read(monkeypatch):
    assert processes.get_command_line(os.getpid())

    monkeypatch.setattr(psutil.Process, "name", lambda _: "LSASS.EXE")

    assert processes.get_command_line(os.getpid()) == []
