"""An Ansible connection plugin for a disposable host, which has no network."""

import json
import subprocess
from pathlib import Path

from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: guest
options:
  enter:
    description: A JSON file with the command line that runs its arguments in the host.
    vars: [{name: guest_enter}]
"""


class Connection(ConnectionBase):
    transport = "guest"
    has_pipelining = True

    def _connect(self):
        return self

    def exec_command(self, cmd, in_data=None, sudoable=True):
        result = self._run("sh", "-c", cmd, input=in_data or b"")
        return result.returncode, result.stdout, result.stderr

    def put_file(self, in_path, out_path):
        self._run("dd", f"of={out_path}", input=Path(in_path).read_bytes(), check=True)

    def fetch_file(self, in_path, out_path):
        Path(out_path).write_bytes(self._run("cat", in_path, check=True).stdout)

    def close(self):
        pass

    def _run(self, *argv, **options):
        command_prefix = json.loads(Path(self.get_option("enter")).read_text())
        return subprocess.run([*command_prefix, *argv], capture_output=True, **options)
