"""A substitute for Windows: Windows CPython under Wine, in its own namespaces.

Services, psutil, SQLite and Job Objects mostly work. The Event Log, scheduled tasks, the firewall
and Windows Update are stubs that exit 0 and prove nothing. `S:` is a 16 MiB drive to fill.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import psutil

from tests.hosts import base, lazy_import_rewriter
from tests.hosts.base import (
    DisposableMachine,
    MachineError,
    ensure_cached,
    hash_cache_key,
    poll_until,
    run_command,
)

REQUIRED_TOOLS = ("micromamba", "uv", "ip")
SUITE = "trixie"  # Wine 10. Wine 8 cannot load current Rust wheels.
PYTHON_VERSION = "3.14"  # conda-forge has no 3.15 for Windows; see `lazy_import_rewriter`
PYTHON_DIR = "wine/drive_c/Python"
SOURCE_DIR = "source"
# Large, and of no use to a test that runs in Wine.
EXCLUDED_PACKAGES = ("claude-agent-sdk", "mypy", "ruff", "uv")
ENVIRONMENT = (
    "PATH=/usr/lib/wine:/usr/sbin:/usr/bin",
    "HOME=/root",
    "USER=root",
    "LANG=C.UTF-8",
    "PYTHONUTF8=1",  # the default from Python 3.15 on
    "WINEPREFIX=/wine",
    "XDG_RUNTIME_DIR=/run",
    f"WINEDEBUG={os.environ.get('WINEDEBUG', '-all')}",
    # In the read-only tree, Windows Python's mkstemp would try new names without end.
    r"HYPOTHESIS_STORAGE_DIRECTORY=C:\hypothesis",
    # No Mono or Gecko prompts, no desktop menu entries, no crash dialog.
    "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d",
)
DROP_CAPABILITIES_COMMAND = (
    "setpriv",
    "--bounding-set=-all,+dac_override,+fowner,+net_bind_service,+sys_ptrace",
)

# Runs in new namespaces, so these mounts are not visible outside.
# Arguments: pairs of `rw` or `ro` and a directory to bind, then `--`, then the command to run.
UNSHARE_COMMAND = ("unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--fork")
CHROOT_SCRIPT = f"""
ip link set lo up
hostname winhost
[ ! -d upper ] || mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=work root
[ ! -d packages ] || mount --bind -o ro packages root/{PYTHON_DIR}/Lib/site-packages
[ ! -d source ] || {{ mkdir root/{SOURCE_DIR}; mount --bind -o ro source root/{SOURCE_DIR}; }}
mount -t proc -o ro proc root/proc
mount -t sysfs -o ro sysfs root/sys
mount -t tmpfs tmpfs root/tmp
mount -t tmpfs tmpfs root/run
mount -t tmpfs -o size=16M tmpfs root/mnt
while [ "$1" != -- ]; do mkdir -p "root$2"; mount --bind -o "$1" "$2" "root$2"; shift 2; done
shift
exec chroot root /usr/bin/env -i "$@"
"""
CREATE_PREFIX_SCRIPT = r"""
wine64 wineboot --init
wine64 winecfg -v win10
wine64 reg add 'HKCU\Software\Wine\Drivers' /v Graphics /d null /f
wine64 reg add 'HKLM\System\CurrentControlSet\Control\Session Manager\Environment' /f \
    /v PATH /t REG_EXPAND_SZ \
    /d 'C:\Python;C:\Python\Library\bin;%SystemRoot%\system32;%SystemRoot%\system32\wbem'
ln -s /mnt /wine/dosdevices/s:
wineserver -w
"""
# The server stays up, so services outlive the command that started them.
# This shell is PID 1: it reaps orphans, and the whole host stops when it exits.
BOOT_SCRIPT = """
wineserver -p
wine64 wineboot
touch /run/wine-ready
while :; do sleep infinity & wait; done
"""
# Becomes `unshare`, whose only child is the host's PID 1.
WRITE_PID_COMMAND = ("sh", "-c", 'echo $$ > outer && exec "$@"', "write-pid")


class WindowsMachine(DisposableMachine):
    kind = "windows"

    @staticmethod
    def ensure_image():
        name = f"base-{SUITE}-{hash_cache_key((PYTHON_VERSION, CREATE_PREFIX_SCRIPT))}"
        return ensure_cached(base.CACHE_DIRECTORY / "windows" / name, _build_image) / "root"

    @staticmethod
    def ensure_packages():
        """Return a cached site-packages with the Windows dependencies and a link to the source."""
        cache_key = (
            PYTHON_VERSION,
            base.REPO,
            base.REQUIREMENTS_FILE.read_text(),
            EXCLUDED_PACKAGES,
        )
        return ensure_cached(
            base.CACHE_DIRECTORY / f"windows/packages-{hash_cache_key(cache_key)}",
            _install_packages,
        )

    @staticmethod
    def ensure_source_copy():
        """Return a cached copy of the `autoops` package that runs on `PYTHON_VERSION`."""
        package = base.REPO / "src/autoops"
        paths = sorted(path for path in package.rglob("*") if "__pycache__" not in path.parts)
        paths.append(Path(lazy_import_rewriter.__file__))
        cache_key = [(path, path.stat().st_mtime_ns) for path in paths if path.is_file()]

        def build(partial_directory):
            lazy_import_rewriter.copy_package(package, partial_directory / "autoops")
            _compile_sources(partial_directory)

        return ensure_cached(
            base.CACHE_DIRECTORY / f"windows/source-{hash_cache_key(cache_key)}", build
        )

    def get_init_pid(self):
        with suppress(OSError, ValueError, psutil.Error):
            outer_process = psutil.Process(int((self.directory / "outer").read_text()))
            # The name and the working directory show that the PID was not reused.
            if outer_process.name() == "unshare" and outer_process.cwd() == str(self.directory):
                return next((child.pid for child in outer_process.children()), None)
        return None

    def is_booted(self):
        return Path(f"/proc/{self.get_init_pid()}/root/run/wine-ready").exists()

    def build_command(self, argv, workdir="/wine/drive_c"):
        return [
            *self._build_nsenter_command(ENVIRONMENT, workdir),
            *DROP_CAPABILITIES_COMMAND,
            "wine64",
            *argv,
        ]

    def _prepare_boot(self, writable, read_only):
        (self.directory / "packages").symlink_to(self.ensure_packages())
        if base.REPO not in (*writable, *read_only):
            read_only = (*read_only, base.REPO)
        (self.directory / "source").symlink_to(self.ensure_source_copy())
        binds = [argument for path in writable for argument in ("rw", str(path))]
        binds += [argument for path in read_only for argument in ("ro", str(path))]
        return [*WRITE_PID_COMMAND, *_build_chroot_command(BOOT_SCRIPT, binds)]

    def _kill_processes(self):
        if pid := self.get_init_pid():
            os.kill(pid, signal.SIGKILL)  # the kernel then kills the rest of its namespace
            if not poll_until(lambda: self.get_init_pid() is None, 20):
                raise MachineError(f"process {pid} did not exit")


def to_windows_path(path):
    """Return the path in the host of `path`, which is in a bind-mounted directory."""
    return str(PureWindowsPath(f"Z:{path}"))


def _install_packages(partial_directory):
    requirements = [
        line
        for line in base.REQUIREMENTS_FILE.read_text().splitlines()
        if line.split("==")[0] not in EXCLUDED_PACKAGES
    ]
    partial_directory.mkdir()
    (partial_directory / "requirements.txt").write_text("\n".join(requirements))
    # uv, unlike pip, evaluates dependency markers for the target platform.
    options = ("--quiet", "--no-deps", f"--target={partial_directory}")
    install = (base.find_tool("uv"), "pip", "install", *options)
    run_command(
        *install,
        "--link-mode=copy",
        "--only-binary=:all:",
        "--python-platform=windows",
        f"--python-version={PYTHON_VERSION}",
        f"--requirements={partial_directory / 'requirements.txt'}",
    )
    run_command(*install, f"--editable={base.REPO}")
    for pth_file in partial_directory.glob("*autoops*.pth"):
        pth_file.unlink()  # it is a hard link into the cache of uv, which the Linux host shares
        pth_file.write_text(to_windows_path(f"/{SOURCE_DIR}"))
    _compile_sources(partial_directory)


def _compile_sources(directory, *options):
    """Compile `directory` with `PYTHON_VERSION`, so that each fresh host does not have to."""
    prefix = ensure_cached(
        base.CACHE_DIRECTORY / f"windows/linux-python-{PYTHON_VERSION}", _create_conda_environment
    )
    subprocess.run([prefix / "bin/python", "-m", "compileall", "-qq", *options, directory])


def _create_conda_environment(prefix, *options):
    with tempfile.TemporaryDirectory() as root_prefix:
        run_command(
            *("micromamba", "create", "--yes", "--quiet", "--always-copy", *options),
            *(f"--root-prefix={root_prefix}", f"--prefix={prefix}"),
            *("--override-channels", "--channel=conda-forge", f"python={PYTHON_VERSION}"),
        )


def _build_chroot_command(script, binds=()):
    inner_command = [*ENVIRONMENT, *DROP_CAPABILITIES_COMMAND, "bash", "-ec", script]
    return [*UNSHARE_COMMAND, "sh", "-ec", CHROOT_SCRIPT, "enter", *binds, "--", *inner_command]


def _build_image(partial_directory):
    partial_directory.mkdir()
    root, python = partial_directory / "root", partial_directory / "python"
    _create_conda_environment(python, "--platform=win-64")
    # micromamba puts pure-Python packages in a Unix-style lib/, which would clash with Lib/.
    for unix_site_packages in python.glob("lib/python*/site-packages"):
        shutil.copytree(unix_site_packages, python / "Lib/site-packages", dirs_exist_ok=True)
    shutil.rmtree(python / "lib", ignore_errors=True)
    mirror = base.list_apt_targets("$(REPO_URI)", "Label: Debian")[0]
    run_command(
        *("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=essential"),
        *("--include=wine,wine64", SUITE, root, f"deb {mirror} {SUITE} main"),
    )
    (root / "etc/hosts").write_text("127.0.0.1 localhost winhost\n")
    (root / "etc/resolv.conf").write_text("")
    run_command(*_build_chroot_command(CREATE_PREFIX_SCRIPT), cwd=partial_directory)
    run_command("chmod", "-R", "go-w", python)  # Wine derives access lists from modes
    _compile_sources(python / "Lib", "-x", "site-packages|/test/|idlelib|tkinter|turtledemo")
    python.rename(root / PYTHON_DIR)
