"""Release 0.1.0 itself, built from git, and the fixtures that it recorded."""

import subprocess
import tempfile
from pathlib import Path

from tests.hosts import base, linux

REVISION = "719de17"
FIXTURES_DIRECTORY = Path(__file__).with_name("0.1.0")
FILESYSTEM_ARCHIVE = FIXTURES_DIRECTORY / "filesystem.tar.xz"
VENV = "/opt/autoops"
COMMAND = f"{VENV}/bin/autoops"


def install_release(host):
    """Install the release in `VENV` of `host`, on Debian's Python 3.11."""
    venv = base.ensure_cached(base.CACHE_DIRECTORY / f"linux/release-{REVISION}", _build_venv)
    base.run_command("cp", "-a", venv, f"/proc/{host.machine.get_init_pid()}/root{VENV}")


def _build_venv(venv):
    python = (linux.LinuxMachine.ensure_image() / "usr/bin/python3").resolve()
    site_packages = venv / "lib" / python.name / "site-packages"
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "-C", base.REPO, "archive", REVISION])
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        linux.install_packages(site_packages, python, f"{source}/requirements/run.txt", source)
    linux.finalize_venv(site_packages, "/usr/bin/python3", VENV)
