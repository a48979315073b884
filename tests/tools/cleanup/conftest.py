import json
import os
import subprocess
import sys

import pytest

from autoops.model import Caller
from autoops.units import DAY

HOLDER_SCRIPT = """
import mmap, os, sys
path, mode = sys.argv[1:]
if mode == "cwd":
    os.chdir(path)
elif mode == "flock":
    import fcntl
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
elif mode == "mmap":
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
else:
    file = open(path, mode, buffering=0)
    file.seek(0, os.SEEK_END)
print(flush=True)
for line in sys.stdin.buffer:
    file.write(line)
    print(flush=True)
"""


class CleanupFixture:
    """A directory to clean. A ctime cannot be set back, so the clock is 1,000 days ahead."""

    def __init__(self, instance, clock):
        self.instance, self.clock = instance, clock
        self.root = instance.directory.with_name("junk")
        self.root.mkdir()
        clock.step_wall_clock(1000 * DAY)

    def create_file(self, name, age_days=30, data=b"x"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return self.set_age(path, age_days)

    def set_age(self, path, age_days):
        os.utime(path, (self.clock.wall - age_days * DAY,) * 2)
        return path

    def build_rule(self, **keys):
        keys = {"path": self.root, "older_than": "7d"} | keys
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
        return "[[cleanup]]\n" + "".join(lines)

    def create_context(self, toml=None, *, write=True, interactive=True):
        caller = Caller("test", interactive)
        return self.instance.open_context(
            toml or self.build_rule(), write=write, clock=self.clock, caller=caller
        )

    def list_remaining(self):
        return {
            os.path.relpath(os.path.join(directory, name), self.root).replace(os.sep, "/")
            for directory, directories, files in os.walk(self.root)
            for name in directories + files
        }

    def spawn_holder(self, path, mode="rb"):
        """Start a process that holds `path` open, and writes each line of its input to it."""
        command = [sys.executable, "-S", "-c", HOLDER_SCRIPT, path, mode]
        holder = self.instance.spawn_process(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert holder.stdout.readline()
        return holder


@pytest.fixture
def cleanup(instance, clock):
    return CleanupFixture(instance, clock)
