#!/usr/bin/env python3
"""Run autoops from this clone. It needs only Python 3.15 or later, and sets up the rest in .venv.

python3 start.py run     monitor this machine; any other autoops command works too
python3 start.py test    run the tests; further arguments go to pytest
python3 start.py bench   run the benchmarks; see `bench --help`
"""

# An old Python must be able to parse this file, so that it can print OLD_PYTHON_MESSAGE.
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK_NAMES = ("run", "claude", "dev")
"""The lock files in requirements/. Each includes all packages of the previous one."""
CLAUDE_ARGUMENTS = {"ask", "claude", "mcp", "--lead=claude"}
OLD_PYTHON_MESSAGE = """\
autoops needs Python 3.15 or later, and this is {version}. Get it in one of these ways:

  uv python install 3.15                               (https://docs.astral.sh/uv/)
  conda create -n autoops -c conda-forge python=3.15   (then: conda activate autoops)
  the installer from https://www.python.org/downloads/

Then run `python3.15 start.py` (on Windows: `py -3.15 start.py`) with the same arguments."""


def main(arguments):
    if sys.version_info < (3, 15):
        sys.exit(OLD_PYTHON_MESSAGE.format(version=sys.version.split()[0]))
    if not arguments:
        sys.exit(__doc__)
    if arguments[0] == "test":
        ensure_venv("dev")
        os.chdir(ROOT)
        # Most tests wait for other processes, so each core can run two workers.
        worker_count = min(2 * (os.cpu_count() or 1), 16)
        exec_module("pytest", f"--numprocesses={worker_count}", *arguments[1:])
    elif arguments[0] == "bench":
        ensure_venv("dev")
        os.chdir(ROOT)
        os.environ["PYTHONPATH"] = str(ROOT)
        exec_module("benchmarks", *arguments[1:])
    else:
        ensure_venv("claude" if CLAUDE_ARGUMENTS.intersection(arguments) else "run")
        exec_module("autoops", *arguments)


def ensure_venv(lock_name):
    """Install the lock file `lock_name` in VENV, unless it or a larger one is installed."""
    fingerprint_file = VENV / "installed-lock"
    is_usable = is_venv_usable()
    installed_fingerprint = fingerprint_file.read_text() if fingerprint_file.exists() else ""
    sufficient_locks = LOCK_NAMES[LOCK_NAMES.index(lock_name) :]
    if is_usable and installed_fingerprint in map(compute_fingerprint, sufficient_locks):
        return
    installed_lock = installed_fingerprint.partition(" ")[0]
    if installed_lock in sufficient_locks:  # also update the packages that were installed before
        lock_name = installed_lock
    print(f"Setting up {VENV} from requirements/{lock_name}.txt ...", file=sys.stderr)
    if not is_usable:
        run_setup_command(sys.executable, "-m", "venv", "--clear", "--without-pip", VENV)
    requirements = ROOT / "requirements" / f"{lock_name}.txt"
    options = ("--quiet", "--no-deps", "--requirement", requirements, "--editable", ROOT)
    run_setup_command(*get_install_command(), *options)
    run_setup_command(PYTHON, "-m", "compileall", "-q", ROOT / "src")
    fingerprint_file.write_text(compute_fingerprint(lock_name))


def is_venv_usable():
    """Return whether VENV has an interpreter of the same minor version as this one."""
    version_pattern = r"(?m)^version(_info)? = {}\.{}\b".format(*sys.version_info)
    return PYTHON.exists() and re.search(version_pattern, (VENV / "pyvenv.cfg").read_text())


def compute_fingerprint(lock_name):
    """Hash the lock, pyproject.toml and the clone's path, because moving a venv breaks it."""
    files = (ROOT / "requirements" / f"{lock_name}.txt", ROOT / "pyproject.toml")
    content = os.fsencode(ROOT) + b"".join(file.read_bytes() for file in files)
    return f"{lock_name} {hashlib.sha256(content).hexdigest()}"


def get_install_command():
    """Return a command that installs into VENV. Some distributions have no ensurepip."""
    version_check_option = "--disable-pip-version-check"
    if try_command(PYTHON, "-m", "pip", "--version") or try_command(PYTHON, "-m", "ensurepip"):
        return [PYTHON, "-m", "pip", "install", version_check_option]
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", PYTHON, "install", version_check_option]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--compile-bytecode", "--python", PYTHON]
    sys.exit("This Python has no pip. Install its venv package (python3.15-venv), or uv.")


def try_command(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def run_setup_command(*command):
    """Run `command` with its output on stderr, so that stdout has only the `--json` result."""
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit("Set-up failed, for the reason above. Run the same command to try again.")


def exec_module(module, *arguments):
    command = [str(PYTHON), "-P", "-m", module, *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    # Windows has no exec. Ctrl+C reaches the child too, which decides when to exit.
    child = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(child.wait())


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"Set-up failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
