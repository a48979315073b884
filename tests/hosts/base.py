"""Code shared by Linux and Wine hosts. Each host is an overlay on a cached image."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from abc import ABC, abstractmethod
from contextlib import contextmanager
from pathlib import Path

import platformdirs

REPO = Path(__file__).resolve().parents[2]
REQUIREMENTS_FILE = REPO / "requirements/dev.txt"
# To rebuild the images, take every host down and delete this directory.
CACHE_DIRECTORY = Path(
    os.environ.get("TEST_HOSTS_CACHE") or platformdirs.user_cache_path("test-hosts")
)


class MachineError(Exception):
    """A host could not be built, started or removed."""


def get_unavailable_reason(*tools):
    """Return why this machine cannot start a host that needs `tools`, or "" if it can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "disposable hosts need root on Debian"
    missing = [tool for tool in ("apt-get", "mmdebstrap", *tools) if not find_tool(tool)]
    return f"disposable hosts need {', '.join(missing)}; see .ci/run" if missing else ""


def find_tool(tool):
    return shutil.which(tool, path=sysconfig.get_path("scripts")) or shutil.which(tool)


def run_command(*argv, cwd=None):
    subprocess.run(argv, check=True, cwd=cwd, stdin=subprocess.DEVNULL, stdout=2)


def poll_until(condition, timeout_s):
    """Return whether `condition` became true within `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def hash_cache_key(cache_key):
    return hashlib.sha256(str(cache_key).encode()).hexdigest()[:8]


def ensure_cached(directory, build):
    """Return `directory`. If it is missing, first create it with `build(partial_directory)`."""
    if not directory.exists():
        with lock_file(directory.with_suffix(".lock")):
            if not directory.exists():
                print(f"building {directory} (once)", file=sys.stderr)
                partial_directory = directory.with_suffix(".partial")
                shutil.rmtree(partial_directory, ignore_errors=True)
                build(partial_directory)
                partial_directory.rename(directory)
    return directory


@contextmanager
def lock_file(path):
    import fcntl  # absent on Windows, where this module is imported only to skip

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def list_apt_targets(template, *filters):
    """Return this machine's apt sources that match `filters`, formatted with `template`."""
    query = ["apt-get", "indextargets", "--format", template, *filters]
    if targets := sorted(set(subprocess.check_output(query, text=True).splitlines())):
        return targets
    raise MachineError("no Debian sources found; run apt-get update")


class DisposableMachine(ABC):
    """Boots and destroys one host. A subclass sets `kind`, which names its cache directory."""

    kind: str

    def __init__(self, name):
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
            raise MachineError(
                f"invalid host name {name!r}: use 1 to 40 characters of a-z, 0-9 and -"
            )
        self.name = name
        self.directory = CACHE_DIRECTORY.resolve() / self.kind / "hosts" / name
        self._outer_process = None

    @staticmethod
    @abstractmethod
    def ensure_image():
        """Return the root directory of the cached image, building the image if it is missing."""

    @abstractmethod
    def get_init_pid(self):
        """Return the PID that the host's PID 1 has on this machine, or None if the host is down."""

    @abstractmethod
    def is_booted(self):
        """Return whether the host is ready to run commands."""

    @abstractmethod
    def build_command(self, argv, workdir):
        """Return the command line that runs `argv` in the host, as root, in a clean environment."""

    @abstractmethod
    def _prepare_boot(self, writable, read_only):
        """Write the host's files in `self.directory`, and return the command that boots it."""

    @abstractmethod
    def _kill_processes(self):
        """Kill every process of the host and wait until all have exited."""

    def boot(self, writable=(), read_only=()):
        """Boot a fresh host, with the given directories bind-mounted at their own paths."""
        if self.get_init_pid():
            raise MachineError(f"{self.name} is already up")
        self.destroy()
        image = self.ensure_image()
        for path in (*writable, *read_only):
            _validate_bind_path(Path(path), image)
        for name in ("upper", "work", "root"):
            (self.directory / name).mkdir(parents=True)
        (self.directory / "base").symlink_to(image)
        log_path = self.directory / "console.log"
        with log_path.open("w") as output:
            outer_process = subprocess.Popen(
                self._prepare_boot(writable, read_only),
                cwd=self.directory,
                env={"PATH": os.environ["PATH"]},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._outer_process = outer_process
        poll_until(lambda: outer_process.poll() is not None or self.is_booted(), 120)
        if not self.is_booted():
            console = log_path.read_text(errors="replace")[-2000:]
            self.destroy()
            raise MachineError(f"{self.name} did not boot:\n{console}")

    def destroy(self):
        """Kill every process of the host and delete its files. The image is retained."""
        self._kill_processes()
        if self._outer_process:
            self._outer_process.wait()
        if self.directory.exists():
            shutil.rmtree(self.directory)

    def _build_nsenter_command(self, environment, workdir):
        if not (pid := self.get_init_pid()):
            raise MachineError(f"{self.name} is not up")
        nsenter = ["nsenter", f"--target={pid}", "--all", "--root", "--wd"]
        return [*nsenter, "/usr/bin/env", "-i", f"--chdir={workdir}", *environment]


def _validate_bind_path(path, image):
    """Reject a system directory, which the host would use as its own and modify."""
    if not path.is_absolute() or not path.is_dir() or ":" in str(path):
        raise MachineError(f"{path} must be the absolute path of a directory, without a colon")
    if Path(f"{image}{path}").exists() or path.parts[1] in ("dev", "proc", "run", "sys"):
        raise MachineError(f"{path} is a system directory in the host; bind another directory")
