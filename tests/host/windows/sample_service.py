"""A real Windows service for the tests: `python sample_service.py NAME DIRECTORY`.

A flag file in the directory changes its behavior: `slow` delays the start, `ignore_stop` makes it
ignore a stop request, and `broken` makes it fail with the service-specific error 42.
"""

import os
import sys
import threading
import time

import servicemanager
import win32service
import win32serviceutil
import winerror

SERVICE_NAME, FLAG_DIRECTORY = sys.argv[1:]


def is_flag_set(flag):
    return os.path.exists(os.path.join(FLAG_DIRECTORY, f"{SERVICE_NAME}.{flag}"))


class SampleService(win32serviceutil.ServiceFramework):
    _svc_name_ = _svc_display_name_ = SERVICE_NAME
    stop_event = threading.Event()

    def SvcStop(self):  # noqa: N802
        self.ReportServiceStatus(win32service.SERVICE_STOP_PENDING)
        if not is_flag_set("ignore_stop"):
            self.stop_event.set()

    def SvcRun(self):  # noqa: N802
        while is_flag_set("slow"):
            self.ReportServiceStatus(win32service.SERVICE_START_PENDING)
            time.sleep(0.05)
        if is_flag_set("broken"):
            failure = {"win32ExitCode": winerror.ERROR_SERVICE_SPECIFIC_ERROR, "svcExitCode": 42}
            self.ReportServiceStatus(win32service.SERVICE_STOPPED, **failure)
            os._exit(1)
        self.ReportServiceStatus(win32service.SERVICE_RUNNING)
        self.stop_event.wait(600)


servicemanager.Initialize()
servicemanager.PrepareToHostSingle(SampleService)
servicemanager.StartServiceCtrlDispatcher()
