"""Debian with a real container engine, Docker or Podman, in namespaces of its own.

The image `busybox:test` and Compose are installed, and `docker` talks to the host's engine. Where
it differs from a real machine:

- There is no systemd. Podman therefore runs a healthcheck only on `podman healthcheck run`.
- There is no bridge. Start containers with `--network none` or `--network host`.
- Its cgroups have no controllers: there are no memory limits, OOM events or usage statistics.
- The storage driver is vfs, so each container is a full copy of its image.
"""

import json
import platform
import shutil
import subprocess
from pathlib import Path

from tests.hosts import base, linux
from tests.hosts.base import MachineError, ensure_cached, hash_cache_key, poll_until, run_command

REQUIRED_TOOLS = ("micromamba", "uv")
PACKAGES = "docker.io,podman,runc,tini,busybox-static,mount,iproute2,procps,curl"
TEST_IMAGE = "busybox:test"
TEST_IMAGE_ARCHIVE = "/opt/busybox.tar"
ENGINE_LOG_FILE = "/var/log/engine.log"
ENGINE_PID_FILE = "/run/engine.pid"
CONFIG_FILES = {
    "etc/docker/daemon.json": json.dumps(
        {"storage-driver": "vfs", "bridge": "none", "iptables": False, "ip-forward": False}
    ),
    "etc/containers/storage.conf": (
        '[storage]\ndriver = "vfs"\nrunroot = "/run/containers/storage"\n'
        'graphroot = "/var/lib/containers/storage"\n'
    ),
    "etc/containers/containers.conf": (
        '[containers]\npids_limit = 0\ndefault_ulimits = []\nlog_driver = "k8s-file"\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
    ),
}
BUSYBOX_SCRIPT = f"""
mkdir -p /tmp/image/bin /tmp/image/tmp
cp /bin/busybox /tmp/image/bin
for name in $(busybox --list | grep -vx busybox); do ln -s busybox "/tmp/image/bin/$name"; done
tar -C /tmp/image -cf {TEST_IMAGE_ARCHIVE} .
rm -r /tmp/image
"""
UNSHARE_COMMAND = (*linux.UNSHARE_COMMAND, "--net", "--ipc", "--uts")
# The arguments are the host name, then the mode, source and target of each bind mount.
BOOT_SCRIPT = r"""
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=work root
mount -t proc proc root/proc
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty root/dev
mkdir root/dev/pts root/dev/shm root/run/lock
mount -t devpts -o newinstance,ptmxmode=666 devpts root/dev/pts
ln -s pts/ptmx /proc/self/fd root/dev
ip link set lo up
hostname "$1"
shift
while [ $# != 0 ]; do
    mkdir -p "root$3"
    mount --bind -o "$1" "$2" "root$3"
    shift 3
done
cd root
pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
mkdir -p /sys/fs/cgroup/payload/init.scope
echo 0 > /sys/fs/cgroup/payload/init.scope/cgroup.procs
exec /usr/bin/tini -- /usr/bin/sleep infinity
"""


class EngineMachine(linux.LinuxMachine):
    """A subclass sets the engine's command line, socket and data directory."""

    engine_command: str
    socket_path: str
    data_directory: str

    @staticmethod
    def ensure_image():
        suite = platform.freedesktop_os_release()["VERSION_CODENAME"]

        def build(partial_directory):
            linux.bootstrap_debian(suite, partial_directory, f"--include={PACKAGES}")
            run_command("chroot", partial_directory, "sh", "-ec", BUSYBOX_SCRIPT)
            _install_compose(partial_directory)

        cache_key = (PACKAGES, BUSYBOX_SCRIPT)
        return ensure_cached(
            base.CACHE_DIRECTORY / f"engines/base-{suite}-{hash_cache_key(cache_key)}", build
        )

    def is_booted(self):
        return self.get_init_pid() is not None

    def boot(self, writable=(), read_only=()):
        super().boot(writable, read_only)
        self.start_engine()
        self._run_shell(f"docker import {TEST_IMAGE_ARCHIVE} {TEST_IMAGE}")

    def build_command(self, argv, workdir="/"):
        return super().build_command(
            ["env", f"DOCKER_HOST=unix://{self.socket_path}", *argv], workdir
        )

    def start_engine(self):
        """Start the engine, and wait until its API answers."""
        self._run_shell(
            f"mkdir -p {Path(self.socket_path).parent}\n"
            f"setsid {self.engine_command} >>{ENGINE_LOG_FILE} 2>&1 &\n"
            f"echo $! >{ENGINE_PID_FILE}"
        )
        ping = f"curl --fail --silent --unix-socket {self.socket_path} http://localhost/_ping"
        if not poll_until(lambda: self._run_shell(ping, check=False), 60):
            log = (self.directory / f"upper{ENGINE_LOG_FILE}").read_text(errors="replace")
            raise MachineError(f"the engine of {self.name} did not start:\n{log[-2000:]}")

    def stop_engine(self, signal_name="TERM"):
        """Send a signal to the engine, and wait until it has exited."""
        kill = f"kill -s {{}} $(cat {ENGINE_PID_FILE})"
        self._run_shell(kill.format(signal_name))
        if not poll_until(lambda: not self._run_shell(kill.format(0), check=False), 60):
            raise MachineError(f"the engine of {self.name} did not exit on SIG{signal_name}")

    def _run_shell(self, script, check=True):
        """Run `script` in the host, and return whether it succeeded."""
        result = subprocess.run(
            self.build_command(["sh", "-ec", script]),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if check and result.returncode:
            raise MachineError(f"{script!r} failed in {self.name}: {result.stderr}")
        return result.returncode == 0

    def _build_boot_command(self, bind_mounts):
        for relative_path, text in CONFIG_FILES.items():
            path = self.directory / "upper" / relative_path
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        arguments = [str(field) for bind_mount in bind_mounts for field in bind_mount]
        return [*UNSHARE_COMMAND, "sh", "-ec", BOOT_SCRIPT, "boot", self.name, *arguments]


class DockerMachine(EngineMachine):
    kind = "docker"
    engine_command = "dockerd"
    socket_path = "/run/docker.sock"
    data_directory = "/var/lib/docker"


class PodmanMachine(EngineMachine):
    kind = "podman"
    socket_path = "/run/podman/podman.sock"
    engine_command = f"podman system service --time=0 unix://{socket_path}"
    data_directory = "/var/lib/containers/storage"


def _install_compose(root):
    """Install conda-forge's Compose as `docker compose`. Debian 12 has only version 1."""
    prefix = root / "tmp/compose"
    run_command(
        *("micromamba", "create", "--yes", "--quiet", "--no-deps", f"--prefix={prefix}"),
        *("--override-channels", "--channel=conda-forge", "docker-compose"),
    )
    plugin_directory = root / "usr/local/lib/docker/cli-plugins"
    plugin_directory.mkdir(parents=True)
    shutil.copy(prefix / "bin/docker-compose", plugin_directory)
    shutil.rmtree(prefix)
