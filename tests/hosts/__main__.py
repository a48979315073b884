"""Manage disposable hosts manually:

python -m tests.hosts linux up web
python -m tests.hosts linux run web autoops check
python -m tests.hosts linux down web
"""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.hosts import base, engines, linux, windows

MACHINE_TYPES = {
    "linux": (linux.LinuxMachine, linux.REQUIRED_TOOLS),
    "docker": (engines.DockerMachine, engines.REQUIRED_TOOLS),
    "podman": (engines.PodmanMachine, engines.REQUIRED_TOOLS),
    "windows": (windows.WindowsMachine, windows.REQUIRED_TOOLS),
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.hosts",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("kind", choices=MACHINE_TYPES)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("build", help="build the image ahead of the first `up`")
    up_parser = actions.add_parser("up", help="boot a fresh host")
    up_parser.add_argument("name")
    for flag, access_mode in (("--bind", "writable"), ("--bind-ro", "read-only")):
        help_text = f"mount DIR at the same path in the host, {access_mode}"
        up_parser.add_argument(
            flag, action="append", default=[], type=Path, metavar="DIR", help=help_text
        )
    run_parser = actions.add_parser("run", help="run a command in a host, as root")
    run_parser.add_argument("name")
    run_parser.add_argument("command", nargs=argparse.PARSER)
    actions.add_parser("down", help="stop a host and delete it").add_argument("name")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    machine_type, tools = MACHINE_TYPES[arguments.kind]
    if reason := base.get_unavailable_reason(*tools):
        sys.exit(reason)
    if arguments.action == "build":
        machine_type.ensure_image()
        return
    machine = machine_type(arguments.name)
    if arguments.action == "up":
        writable = [path.resolve() for path in arguments.bind]
        machine.boot(writable, [path.resolve() for path in arguments.bind_ro])
    elif arguments.action == "down":
        machine.destroy()
    else:
        is_cwd_shared = Path(f"/proc/{machine.get_init_pid()}/root{Path.cwd()}").is_dir()
        argv = machine.build_command(arguments.command, Path.cwd() if is_cwd_shared else "/")
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(argv[0], argv)


if __name__ == "__main__":
    try:
        main()
    except (base.MachineError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
