import json
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace

import psutil

from autoops.context import open_context, open_store
from autoops.state import heartbeat
from tests.support.platforms import build_isolation_prefix
from tests.support.polling import wait_until


def build_checks_config(*checks):
    """Return a `[checks]` table that disables each host-dependent check not named in `checks`."""
    check_names = ("health", "services", "logs", "network", "files", "updates", "firewall")
    disabled = [name for name in check_names if name not in checks]
    return f"[checks]\ndisabled = {json.dumps(disabled)}\n"


class AutoopsInstance:
    """An autoops home, used in process (`open_context`) or through the CLI (`run_cli`)."""

    def __init__(self, home):
        self.home = home
        self.directory = home.data_dir
        self.env = {**os.environ, "AUTOOPS_HOME": str(self.directory)}
        self._stores, self._processes = [], []

    def write_config(self, toml):
        self.directory.mkdir(exist_ok=True)
        temporary_path = self.directory.with_name("temporary.toml")
        temporary_path.write_text(toml, encoding="utf-8")
        temporary_path.replace(self.home.config_file)

    def open_context(self, toml=None, *, write=True, **fields):
        if toml is not None:
            self.write_config(toml)
        ctx = replace(open_context(self.home, write=write), **fields)
        self._stores.append(ctx.store)
        return ctx

    def run_cli(self, *arguments, exit_code=0, **options):
        """Run an autoops command and assert its `exit_code`. None accepts any exit code."""
        result = subprocess.run(
            self._build_argv(arguments),
            env=self.env,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=240,
            **options,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert exit_code in (None, result.returncode), (
            f"{result.returncode}: {result.stdout}{result.stderr}"
        )
        return result

    def run_json(self, *arguments, exit_code=0):
        return json.loads(self.run_cli(*arguments, "--json", exit_code=exit_code).stdout)

    def start_cli(self, *arguments, **options):
        """Start an autoops command in the background."""
        return self.spawn_process(self._build_argv(arguments), env=self.env, **options)

    def spawn_process(self, command, **options):
        """Start any program. It is killed, with its descendants, when the test ends."""
        self._processes.append(subprocess.Popen(command, **options))
        return self._processes[-1]

    def start_daemon(self, *arguments):
        """Start `autoops run`, and return its process once every check has run once."""

        def read_heartbeat():
            with closing(open_store(self.home, write=False)) as store:
                return heartbeat.get_last_heartbeat(store)

        def is_ready():
            assert process.poll() is None, f"autoops run exited with {process.returncode}"
            latest = read_heartbeat()
            return latest and latest.ready and (not previous or latest.process != previous.process)

        previous = read_heartbeat()
        process = self.start_cli("run", *arguments)
        wait_until(is_ready)
        return process

    def list_incidents(self, subject=None):
        """Read incidents from the store, which is faster to poll than the command."""
        with closing(open_store(self.home, write=False)) as store:
            incidents = store.incidents.list_latest(1000)
        return [incident for incident in incidents if subject in (None, incident.finding.subject)]

    def delete_state(self):
        """Delete the state directory. Stores are closed first: Windows deletes no open file."""
        while self._stores:
            self._stores.pop().close()
        shutil.rmtree(self.home.state_dir)

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                with suppress(psutil.Error):
                    descendants = psutil.Process(process.pid).children(recursive=True)
                    process.kill()
                    _kill_processes(descendants)
            with process:
                pass
        _kill_processes(self._find_orphan_processes())
        for store in self._stores:
            store.close()

    def _find_orphan_processes(self):
        """Find `command` services, which outlive autoops, by their working directory."""
        root = str(self.directory.parent) + os.sep
        return [
            process
            for process in psutil.process_iter(["cwd"])
            if f"{process.info['cwd']}{os.sep}".startswith(root) and process.pid != os.getpid()
        ]

    def _build_argv(self, arguments):
        prefix = build_isolation_prefix() if arguments[:1] == ("init",) else []
        return [*prefix, sys.executable, "-m", "autoops", *map(str, arguments)]


def _kill_processes(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
