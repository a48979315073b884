"""Debian with a real systemd as PID 1, booted by systemd-nspawn in namespaces of its own.

Where it differs from a real machine:

- `/` is an overlay, `/mnt/small` is a 16 MiB tmpfs to fill, and there are no loop devices.
- Its cgroups have no controllers: MemoryMax and CPUQuota are accepted and not enforced.
  `free` and `/proc/pressure` describe the outer machine.
- A reboot changes the boot id, but does not reset the monotonic clock.
"""

import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from tests.hosts import base
from tests.hosts.base import (
    DisposableMachine,
    MachineError,
    ensure_cached,
    hash_cache_key,
    poll_until,
    run_command,
)

REQUIRED_TOOLS = ("systemd-nspawn", "uv")
PACKAGES = (
    "systemd,systemd-sysv,dbus,python3,python3-venv,nftables,nginx-light,iproute2,procps,curl,"
    "ca-certificates,monit,restic,iptables,ufw,zstd,sudo,git,postgresql,redis-server,mariadb-server,"
    "postfix,cron,logrotate,openssh-server,python3-psycopg2,python3-redis,libcap2-bin"
)
DISABLED_UNITS = "monit ufw postgresql redis-server mariadb postfix cron logrotate.timer ssh"
"""Installed, and started only by a test that needs them."""
PACKAGE_DIRECTORY = "/var/cache/packages"
"""Contains the .deb files of `CACHED_PACKAGES`, so that a test can upgrade without a network."""
CACHED_PACKAGES = "'?and(?installed,?name(^postgresql-[0-9]+$))' redis-server nginx cron"
VENV = "/opt/venv"
PYTHON_NAME = f"python{sysconfig.get_python_version()}"
PYTHON_PREFIX = "/opt/python"
PYTHON = f"{PYTHON_PREFIX}/bin/{PYTHON_NAME}"
ENVIRONMENT = (
    f"PATH={VENV}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME=/root",
    "LANG=C.UTF-8",
)
# nspawn itself runs in new namespaces, so these mounts are not visible outside. It writes its
# files to a private /run, and the PID and cgroup namespaces limit it to the host's subtree.
UNSHARE_COMMAND = ("unshare", "--mount", "--cgroup", "--pid", "--fork", "--mount-proc")
BOOT_SCRIPT = r"""
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=work root
while :; do
    systemd-nspawn --directory=root --boot --quiet --register=no --keep-unit \
        --private-network --link-journal=no --resolv-conf=off --timezone=off \
        --console=read-only --tmpfs=/mnt/small:size=16M,nr_inodes=1024,mode=1777 "$@" && exit
    [ $? = 133 ] || exit  # 133: the host asked for a reboot
done
"""


class LinuxMachine(DisposableMachine):
    kind = "linux"

    @staticmethod
    def ensure_image():
        suite = platform.freedesktop_os_release()["VERSION_CODENAME"]

        def build(partial_directory):
            options = (
                "--skip=cleanup/apt/lists",  # so that `apt-get -s upgrade` works without a network
                f"--include={PACKAGES}",
                f'--customize-hook=chroot "$1" systemctl --quiet disable {DISABLED_UNITS}',
                (
                    f'--customize-hook=mkdir "$1{PACKAGE_DIRECTORY}" && cd "$1{PACKAGE_DIRECTORY}"'
                    ' && APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"'
                    f" apt-get -qq download {CACHED_PACKAGES}"
                ),
            )
            bootstrap_debian(suite, partial_directory, *options)

        cache_key = (PACKAGES, DISABLED_UNITS, CACHED_PACKAGES)
        return ensure_cached(
            base.CACHE_DIRECTORY / f"linux/base-{suite}-{hash_cache_key(cache_key)}", build
        )

    @staticmethod
    def ensure_interpreter():
        """Return a cached copy of the Python that runs the tests, which Debian does not package."""

        def build(partial_directory):
            ignore = shutil.ignore_patterns("site-packages", "test", "conda-meta", "envs", "pkgs")
            shutil.copytree(sys.base_prefix, partial_directory, symlinks=True, ignore=ignore)
            run_command("chmod", "-R", "go-w", partial_directory)
            python = partial_directory / "bin" / PYTHON_NAME
            run_command(python, "-m", "compileall", "-qq", partial_directory / "lib" / PYTHON_NAME)

        return ensure_cached(
            base.CACHE_DIRECTORY / f"linux/python-{hash_cache_key(sys.version)}", build
        )

    @staticmethod
    def ensure_venv():
        """Return a cached venv for `PYTHON`, with the locked dependencies and the working tree."""

        def build(partial_directory):
            site_packages = partial_directory / "lib" / PYTHON_NAME / "site-packages"
            install_packages(site_packages, sys.executable, base.REQUIREMENTS_FILE, "-e", base.REPO)
            finalize_venv(site_packages, PYTHON, VENV)

        cache_key = (PYTHON_NAME, base.REPO, base.REQUIREMENTS_FILE.read_text())
        venv = ensure_cached(
            base.CACHE_DIRECTORY / f"linux/venv-{hash_cache_key(cache_key)}", build
        )
        # The host cannot write bytecode into the read-only tree.
        subprocess.run([sys.executable, "-m", "compileall", "-qq", base.REPO / "src"])
        return venv

    def get_init_pid(self):
        """Find the host's systemd through its cgroup, so that a reused PID is never returned."""
        if cgroup := self._get_cgroup():
            with suppress(OSError):
                for pid in (cgroup / "payload/init.scope/cgroup.procs").read_text().split():
                    status = Path(f"/proc/{pid}/status").read_text()
                    if re.search(r"^NSpid:.*\t1$", status, re.MULTILINE):
                        return int(pid)
        return None

    def is_booted(self):
        with suppress(OSError, MachineError):
            if Path(f"/proc/{self.get_init_pid()}/root/run/dbus/system_bus_socket").exists():
                command = self.build_command(["systemctl", "is-system-running"])
                state = subprocess.run(command, capture_output=True, text=True).stdout.strip()
                return state in ("running", "degraded")
        return False

    def build_command(self, argv, workdir="/"):
        nsenter = self._build_nsenter_command(ENVIRONMENT, workdir)
        # nsenter keeps every capability; drop to systemd's own (no clock, no modules).
        status = Path(f"/proc/{self.get_init_pid()}/status").read_text()
        mask = int(status.split("CapBnd:")[1].split()[0], 16)
        capabilities = "".join(
            f",+cap_{bit}" for bit in range(mask.bit_length()) if mask >> bit & 1
        )
        cgroup = self._get_cgroup() / "payload/commands"
        cgroup.mkdir(exist_ok=True)
        setpriv = ("setpriv", f"--bounding-set=-all{capabilities}")
        return [*_build_cgroup_prefix(cgroup), *nsenter, *setpriv, *argv]

    def _prepare_boot(self, writable, read_only):
        etc = self.directory / "upper/etc"
        etc.mkdir()
        (etc / "hostname").write_text(f"{self.name}\n")
        (etc / "hosts").write_text(f"127.0.0.1 localhost {self.name}\n")
        (etc / "resolv.conf").touch()
        (self.directory / "upper/usr/local/bin").mkdir(parents=True)
        (self.directory / "upper/usr/local/bin" / PYTHON_NAME).symlink_to(PYTHON)
        bind_mounts = [
            *(("rw", path, path) for path in writable),
            *(("ro", path, path) for path in read_only),
            ("ro", self.ensure_venv(), VENV),
            ("ro", self.ensure_interpreter(), PYTHON_PREFIX),
        ]
        if base.REPO not in (*writable, *read_only):
            bind_mounts.append(("ro", base.REPO, base.REPO))
        cgroup = _get_own_cgroup() / f"linux-host-{self.name}-{hash_cache_key(self.directory)}"
        cgroup.mkdir()
        (self.directory / "cgroup").write_text(str(cgroup))
        return [*_build_cgroup_prefix(cgroup), *self._build_boot_command(bind_mounts)]

    def _build_boot_command(self, bind_mounts):
        """Return the command that starts PID 1. A bind mount is (mode, source, target)."""
        flags = {"rw": "--bind", "ro": "--bind-ro"}
        binds = [f"{flags[mode]}={source}:{target}" for mode, source, target in bind_mounts]
        options = (f"--machine={self.name}", *binds)
        return [*UNSHARE_COMMAND, "sh", "-ec", BOOT_SCRIPT, "boot", *options]

    def _kill_processes(self):
        if not (cgroup := self._get_cgroup()):
            return

        def is_cgroup_empty():
            return "populated 0" in (cgroup / "cgroup.events").read_text()

        if pid := self.get_init_pid():
            os.kill(pid, signal.SIGKILL)  # the kernel then kills the rest of its namespace
        if not poll_until(is_cgroup_empty, 2):
            (cgroup / "cgroup.kill").write_text("1")
        if not poll_until(is_cgroup_empty, 30):
            raise MachineError(f"processes remain in {cgroup}")
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)

    def _get_cgroup(self):
        with suppress(FileNotFoundError):
            path = Path((self.directory / "cgroup").read_text())
            if path.name.startswith(f"linux-host-{self.name}-") and path.is_dir():
                return path
        return None


def bootstrap_debian(suite, root, *options):
    """Install Debian `suite` in the new directory `root`. `options` go to mmdebstrap."""
    template = "deb $(REPO_URI) $(RELEASE) $(COMPONENT)"
    sources = base.list_apt_targets(template, "Origin: Debian", "Created-By: Packages")
    command = ("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt")
    run_command(*command, *options, suite, root, *sources)


def install_packages(site_packages, python, requirements_file, *project_arguments):
    """Install the pinned `requirements_file` and the project into `site_packages` for `python`."""
    command = (base.find_tool("uv"), "pip", "install", "--quiet", "--compile-bytecode", "--no-deps")
    options = (f"--python={python}", f"--target={site_packages}", "--link-mode=copy")
    run_command(*command, *options, f"--requirements={requirements_file}", *project_arguments)


def finalize_venv(site_packages, python, path_in_host):
    """Turn the directory three levels above `site_packages` into a virtual environment."""
    venv = site_packages.parents[2]
    (site_packages / ".lock").unlink(missing_ok=True)  # `install` refuses a world-writable file
    (venv / "pyvenv.cfg").write_text(f"home = {Path(python).parent}\n")
    (venv / "bin").mkdir()
    for name in ("python", "python3"):
        (venv / "bin" / name).symlink_to(python)
    script = f"#!{path_in_host}/bin/python\nfrom autoops.cli import main\n\nmain()\n"
    (venv / "bin/autoops").write_text(script)
    (venv / "bin/autoops").chmod(0o755)


def _build_cgroup_prefix(cgroup):
    return ["sh", "-c", 'echo 0 > "$0" && exec "$@"', str(cgroup / "cgroup.procs")]


def _get_own_cgroup():
    """Return this process's cgroup in the v2 hierarchy. Version 1 hierarchies are not used."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    if not (roots := [mount[1] for mount in mounts if mount[2] == "cgroup2"]):
        raise MachineError("a Linux host needs cgroup v2")
    return Path(roots[0], Path("/proc/self/cgroup").read_text().split("0::/")[1].strip())
