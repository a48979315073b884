"""Helpers that run a check in the same way as the daemon."""

import subprocess
import textwrap

from tests.support.polling import wait_until
from tests.support.processes import build_python_command

DISABLED_THRESHOLDS_TOML = """
[thresholds]
cpu = { warning = 101, critical = 101 }
load = { warning = 1000000, critical = 1000000 }
disk = { warning = 101, critical = 101 }
inodes = { warning = 101, critical = 101 }
"""


def subscribe_check(check):
    check.subscribe(lambda: None)
    return check


def get_finding(report, subject):
    return next((finding for finding in report.findings if finding.subject == str(subject)), None)


def wait_for_finding(check, subject):
    return wait_until(lambda: get_finding(check.run_check(), subject))


def is_healthy(report, subject):
    return not get_finding(report, subject) and str(subject) not in report.pending


def spawn_script(instance, source, *arguments):
    """Run `source` in a process that then sleeps, so that the files it opened stay open.

    Return the process, and the value that `source` assigned to `output`.
    """
    script = f"import os, sys, time\noutput = ''\n{textwrap.dedent(source)}\n"
    script += "print(output, flush=True)\ntime.sleep(120)"
    command = build_python_command(script, *arguments, with_site_packages=True)
    process = instance.spawn_process(command, stdout=subprocess.PIPE, text=True)
    return process, process.stdout.readline().strip()
