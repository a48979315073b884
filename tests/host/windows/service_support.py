"""The marker for tests that change the machine, and the sample service that they use."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from autoops.host.services import ServiceManager, ServicePhase
from tests.support.platforms import IS_WINE
from tests.support.polling import wait_until

modifies_host = pytest.mark.skipif(
    not IS_WINE and not os.environ.get("AUTOOPS_TEST_CHANGES_MACHINE"),
    reason="changes the machine: set AUTOOPS_TEST_CHANGES_MACHINE=1, elevated, on a disposable one",
)


class SampleWindowsService:
    """A registered service that runs sample_service.py."""

    def __init__(self, name, directory, dependencies=()):
        import win32service

        self.name, self._directory = name, directory
        # Use the base interpreter: the SCM would not recognize the child of a venv launcher.
        site_directories = [path for path in sys.path if path.endswith("site-packages")]
        script = str(Path(__file__).with_name("sample_service.py"))
        bootstrap_code = (
            f"import runpy, site; [*map(site.addsitedir, {site_directories!r})];"
            f" runpy.run_path({script!r})"
        )
        command = subprocess.list2cmdline(
            [sys._base_executable, "-c", bootstrap_code, name, str(directory)]
        )
        manager = win32service.OpenSCManager(None, None, win32service.SC_MANAGER_ALL_ACCESS)
        self.handle = win32service.CreateService(
            *(manager, name, f"The {name} service", win32service.SERVICE_ALL_ACCESS),
            *(win32service.SERVICE_WIN32_OWN_PROCESS, win32service.SERVICE_DEMAND_START),
            *(win32service.SERVICE_ERROR_NORMAL, command, None, 0),
            *([dependency.name for dependency in dependencies] or None, None, None),
        )

    def get_state(self):
        return ServiceManager().get_state(self.name)

    def wait_for_phase(self, phase):
        return wait_until(lambda: (state := self.get_state()).phase is phase and state)

    def start(self):
        ServiceManager().start(self.name, 60)
        return self.wait_for_phase(ServicePhase.RUNNING)

    def kill(self):
        psutil.Process(pid := self.get_state().pid).kill()
        return pid

    def set_flag(self, flag):
        """Create and return the flag file. Deleting the file clears the flag."""
        (flag_file := self._directory / f"{self.name}.{flag}").touch()
        return flag_file

    def remove(self):
        import win32service

        if self.handle:
            with suppress(psutil.Error):
                if self.get_state().pid:
                    self.kill()
            win32service.DeleteService(self.handle)
            self.handle = self.handle.Close()
