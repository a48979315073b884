"""The interface through which a test controls a booted Linux host."""

import json
import subprocess
import textwrap
from pathlib import PurePosixPath

from tests.hosts.base import REPO
from tests.support.polling import wait_until

CONFIG_FILE = "/etc/autoops/autoops.toml"


class LinuxGuest:
    """Runs commands as root. `autoops` and `python` use the working tree and its dependencies.

    The repository is mounted read-only at its own path, and `run_python` can import
    `tests.support`. nginx is running; `linux.PACKAGES` lists what else is installed.
    Arguments may be paths or numbers. `exit_code` is the expected exit code; None accepts any.
    """

    def __init__(self, machine):
        self.machine = machine
        self._processes = []

    def run(self, *argv, exit_code=0, user=None, cwd="/", input="", timeout_s=240):  # noqa: A002
        """Run a program, assert its exit code, and return the CompletedProcess with text output."""
        result = subprocess.run(
            self._build_command(argv, user, cwd),
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
        assert exit_code in (None, result.returncode), (
            f"{argv} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def get_output(self, *argv, **options):
        """Run a program and return its stripped stdout."""
        return self.run(*argv, **options).stdout.strip()

    def run_shell(self, script, **options):
        """Run `script` with `sh -e` and return its stripped stdout."""
        return self.get_output("sh", "-ec", textwrap.dedent(script), **options)

    def run_python(self, source, *arguments, **options):
        """Run the Python code `source` and return its stripped stdout."""
        return self.get_output(
            "python", "-c", textwrap.dedent(source), *arguments, cwd=REPO, **options
        )

    def run_pytest(self, *arguments, **options):
        """Run tests of this repository in the host, with any markers, and assert that they pass."""
        command = ("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "")
        return self.get_output(*command, *arguments, cwd=REPO, **options)

    def run_cli(self, *arguments, **options):
        """Run an autoops command and assert that it prints no traceback."""
        result = self.run("autoops", *arguments, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run_json(self, *arguments, **options):
        """Run an autoops command with `--json` and return the parsed output."""
        return json.loads(self.run_cli(*arguments, "--json", **options).stdout)

    def start_process(self, *argv, user=None, cwd="/"):
        """Start a program that runs until the test ends, and return its PID in the host.

        `read_process_output` returns its output.
        """
        script = 'echo $$; exec "$@" >"/var/tmp/output.$$" 2>&1'
        command = self._build_command(("sh", "-c", script, "start", *argv), user, cwd)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self._processes.append(process)
        return int(process.stdout.readline())

    def read_process_output(self, pid):
        return self.read_file(f"/var/tmp/output.{pid}")

    def write_file(self, path, text, mode=0o644):
        """Replace a file atomically, creating its parent directories."""
        script = 'mkdir -p "$1"; cat >"$2.new"; chmod "$3" "$2.new"; mv "$2.new" "$2"'
        directory = PurePosixPath(path).parent
        self.run("sh", "-ec", script, "write", directory, path, f"{mode:o}", input=text)

    def write_config(self, toml):
        """Write the system-wide configuration file."""
        self.write_file(CONFIG_FILE, textwrap.dedent(toml), 0o600)

    def read_file(self, path):
        return self.run("cat", path).stdout

    def path_exists(self, path):
        return self.run("test", "-e", path, "-o", "-L", path, exit_code=None).returncode == 0

    def get_unit_property(self, unit, name):
        """Return one property of a systemd unit, such as ActiveState or MainPID."""
        return self.get_output("systemctl", "show", "--value", "--property", name, unit)

    def reboot(self):
        """Reboot the host and wait until it is up. Files are preserved, except in a tmpfs."""
        previous_pid = self.machine.get_init_pid()
        self.run("systemctl", "reboot", exit_code=None)
        wait_until(
            lambda: self.machine.get_init_pid() != previous_pid and self.machine.is_booted(), 180
        )

    def close(self):
        self.machine.destroy()
        for process in self._processes:
            process.communicate()

    def _build_command(self, argv, user, cwd):
        if user:
            setpriv = ("setpriv", f"--reuid={user}", f"--regid={self.get_output('id', '-g', user)}")
            home = self.get_output("getent", "passwd", user).split(":")[5]
            argv = (*setpriv, "--init-groups", "env", f"HOME={home}", f"USER={user}", *argv)
        return self.machine.build_command([str(argument) for argument in argv], cwd)
