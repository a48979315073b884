"""Registers autoops's jobs with the operating system, and stores the install manifest."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from autoops import codec
from autoops.errors import HostError
from autoops.home import Home
from autoops.host import atomic_write, paths
from autoops.host.polling import wait_until
from autoops.host.types.installation import InstallManifest, SystemJob, SystemJobStatus
from autoops.units import Duration

if sys.platform == "win32":
    from autoops.host.windows import installation as native
else:
    from autoops.host.linux import installation as native

DIRECTORY = native.DIRECTORY
"""Contains the manifest and, if needed, a copy of autoops and its interpreter."""
_MANIFEST_PATH = DIRECTORY / "receipt.json"
_START_TIMEOUT_S = 180.0

get_unsupported_reason = native.get_unsupported_reason
get_name_conflict_reason = native.get_name_conflict_reason
render_definitions = native.render_definitions
SERVICE_PATH = native.SERVICE_PATH
save_environment = native.save_environment
register_jobs = native.register_jobs
stop_jobs = native.stop_jobs
unregister_jobs = native.unregister_jobs
get_job_status = native.get_job_status
install_launcher = native.install_launcher
remove_launcher = native.remove_launcher


def read_manifest() -> InstallManifest | None:
    """Return the manifest, or None if autoops is not installed."""
    try:
        return codec.decode(_MANIFEST_PATH.read_bytes(), InstallManifest)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise HostError(
            f"{_MANIFEST_PATH} is corrupt ({error}); delete it and run `autoops install`"
        ) from None


def get_installed_home() -> Home | None:
    if not (manifest := read_manifest()):
        return None
    system_home = paths.get_system_home()
    return (
        system_home
        if manifest.data_dir == system_home.data_dir
        else Home.from_directory(manifest.data_dir)
    )


def create_directory() -> None:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    DIRECTORY.chmod(0o755)


def write_manifest(manifest: InstallManifest) -> None:
    atomic_write.write_public(_MANIFEST_PATH, codec.encode(manifest, indent=2))


def delete_manifest() -> None:
    native.remove_environment()
    _MANIFEST_PATH.unlink()
    with suppress(OSError):  # the directory stays if it contains other files
        DIRECTORY.rmdir()


def wait_until_started(jobs: Sequence[SystemJob]) -> list[SystemJobStatus]:
    """Return each job's status once it is running or scheduled, has failed, or has timed out."""
    deadline = time.monotonic() + _START_TIMEOUT_S
    return [_wait_for_job(job, deadline) for job in jobs]


def _wait_for_job(job: SystemJob, deadline: float) -> SystemJobStatus:
    if status := wait_until(lambda: _get_start_result(job), deadline - time.monotonic(), 0.2):
        return status
    status = get_job_status(job.name)
    problem = status.problem or f"{status.label} did not start in {Duration(_START_TIMEOUT_S)}"
    return SystemJobStatus(job.name, status.label, problem)


def _get_start_result(job: SystemJob) -> SystemJobStatus | None:
    """Return the status of a job that has started or exited, or None while it is starting."""
    status = get_job_status(job.name)
    if not job.timing and (reason := native.get_exit_reason(job.name)):
        return SystemJobStatus(job.name, status.label, reason)
    if status.problem or (job.port and not _is_listening(status.pid, job.port)):
        return None
    return status


def _is_listening(pid: int, port: int) -> bool:
    with suppress(psutil.Error):
        sockets = psutil.Process(pid).net_connections("tcp")
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)
    return False
