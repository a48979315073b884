"""The interface through which a test controls a booted Wine host."""

import json
import subprocess
import tempfile
import textwrap
from pathlib import Path, PureWindowsPath

from tests.hosts.base import REPO


class WineGuest:
    """Runs commands as an administrator. `python` can import `tests` and a copy of the source.

    The repository is mounted read-only on `Z:`, and `S:` is a 16 MiB drive to fill.
    `exit_code` is the expected exit code; None accepts any.
    """

    def __init__(self, machine):
        self.machine = machine

    def run(self, *argv, exit_code=0, input="", timeout_s=280):  # noqa: A002
        """Run a program, assert its exit code, and return the CompletedProcess with text output."""
        # Use files, because a process that the program leaves running would keep a pipe open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            result = subprocess.run(
                self.machine.build_command([str(argument) for argument in argv], REPO),
                input=input.encode(),
                stdout=output,
                stderr=errors,
                timeout=timeout_s,
            )
            result.stdout, result.stderr = _read_text(output), _read_text(errors)
        assert exit_code in (None, result.returncode), (
            f"{argv} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def get_output(self, *argv, **options):
        """Run a program and return its stripped stdout."""
        return self.run(*argv, **options).stdout.strip()

    def run_python(self, source, *arguments, **options):
        """Run the Python code `source` and return its stripped stdout."""
        return self.get_output("python", "-c", textwrap.dedent(source), *arguments, **options)

    def run_pytest(self, *arguments, **options):
        """Run tests of this repository in the host, and assert that they pass."""
        command = ("python", "-m", "pytest", "-q", "-p", "no:cacheprovider")
        # pytest rewrites each plugin that it finds, and cannot cache the result here.
        plugins = ("--disable-plugin-autoload", "-p", "pytest_timeout")
        return self.get_output(*command, *plugins, *arguments, **options)

    def run_cli(self, *arguments, **options):
        """Run an autoops command and assert that it prints no traceback."""
        result = self.run("python", "-m", "autoops", *arguments, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run_json(self, *arguments, **options):
        """Run an autoops command with `--json` and return the parsed output."""
        return json.loads(self.run_cli(*arguments, "--json", **options).stdout)

    def to_outer_path(self, path):
        """Return the path at which this machine can access `path` on the host's `C:` drive."""
        root = f"/proc/{self.machine.get_init_pid()}/root/wine/drive_c"
        return Path(root, *PureWindowsPath(path).parts[1:])

    def close(self):
        self.machine.destroy()


def _read_text(file):
    file.seek(0)
    return file.read().decode(errors="replace").replace("\r\n", "\n")
