"""Reads pending updates from apt or dnf, whichever manages this system's packages."""

import os
import sys
from pathlib import Path

import psutil
from msgspec.structs import replace

from autoops.host.linux import apt, dnf
from autoops.host.types.updates import UpdateStatus

assert sys.platform == "linux"


def read_update_status() -> UpdateStatus | None:
    manager = next((manager for manager in (apt, dnf) if manager.is_system_package_manager()), None)
    if manager is None:
        return None
    status: UpdateStatus = manager.read_update_status()
    if status.reboot_reasons:
        return status
    kernels = list_kernels_pending_reboot(Path("/boot"), os.uname().release, psutil.boot_time())
    return replace(status, reboot_reasons=kernels)


def list_kernels_pending_reboot(
    boot_directory: Path, running_release: str, boot_time: float
) -> tuple[str, ...]:
    """Return the kernels installed since `boot_time`.

    Plain Debian sets no reboot flag for a new kernel, nor does dnf without its plugins.
    """
    if not (boot_directory / f"vmlinuz-{running_release}").exists():
        return ()  # a container, which does not boot its own kernel
    return tuple(
        image.name.replace("vmlinuz-", "kernel ")
        for image in sorted(boot_directory.glob("vmlinuz-[1-9]*"))
        if image.lstat().st_ctime > boot_time
    )
