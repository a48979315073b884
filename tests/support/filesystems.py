"""Real filesystems, mounted in a private mount namespace."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.platforms import IS_ROOT

IMAGE_BYTES = 320 << 20  # sparse; XFS needs at least 300 MB


@contextmanager
def mount_filesystem(filesystem_type, directory, image_path):
    """Mount a new filesystem on `directory`, visible only to this process and its new children."""
    if not IS_ROOT:
        pytest.skip("mounting needs root on Linux")
    if filesystem_type in ("tmpfs", "ramfs"):
        source = ["-t", filesystem_type, "none"]
    elif shutil.which(f"mkfs.{filesystem_type}"):
        with open(image_path, "wb") as image:
            image.truncate(IMAGE_BYTES)
        subprocess.run([f"mkfs.{filesystem_type}", "-q", image_path], check=True)
        source = ["-o", "loop", image_path]
    else:
        pytest.skip(f"mkfs.{filesystem_type} is not installed")
    with enter_mount_namespace():
        result = subprocess.run(["mount", *source, directory], capture_output=True, check=False)
        if result.returncode:
            pytest.skip(f"cannot mount {filesystem_type}: {result.stderr.decode()}")
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)
            image_path.unlink(missing_ok=True)


@contextmanager
def enter_mount_namespace():
    working_directory = os.getcwd()
    with open("/proc/self/ns/mnt") as original_namespace:
        try:
            os.unshare(os.CLONE_NEWNS)
        except PermissionError:
            pytest.skip("cannot create a mount namespace")
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            yield
        finally:
            os.unshare(os.CLONE_FS)  # setns(2) refuses while a newer thread shares this state
            os.setns(original_namespace, os.CLONE_NEWNS)
            os.chdir(working_directory)
