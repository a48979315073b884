"""Platform detection, and marks for tests that need a specific platform."""

import ctypes
import os
import subprocess
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
IS_ROOT = not IS_WINDOWS and os.geteuid() == 0
NON_UNICODE_NAME = "caf\udce9"
"""A file name that is invalid UTF-8 on Linux and invalid UTF-16 on Windows."""

requires_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows or Wine")


def requires_linux(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"needs Linux: {reason}")


def requires_native_windows(reason):
    return pytest.mark.skipif(not IS_WINDOWS or IS_WINE, reason=f"needs real Windows: {reason}")


def skip_on_wine(reason):
    return pytest.mark.skipif(IS_WINE, reason=f"not testable on Wine: {reason}")


def build_isolation_prefix():
    """Return the command prefix that keeps `init` from probing this machine's own servers."""
    if IS_WINE:  # a Wine prefix has only services that the tests started
        return []
    prefix = ["unshare", "--net", *([] if IS_ROOT else ["--map-current-user"])]
    if IS_WINDOWS or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs a private network namespace: init probes the listeners that it finds")
    return prefix


def install_symlink_skip_hook():
    """On Wine, skip any test that calls `os.symlink`, which succeeds there but creates no link."""

    def symlink(target, link, *_, **__):
        if not os.fspath(link).endswith("current"):  # pytest's link to a temporary directory
            pytest.skip("not testable on Wine: it creates no symbolic links")

    if IS_WINE:
        os.symlink = symlink
