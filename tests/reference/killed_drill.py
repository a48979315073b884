"""Runs `autoops drill` in the host, and sends SIGKILL to autoops during one phase of the drill.

python -m tests.reference.killed_drill FAULT SERVICE PHASE DELAY_S VICTIM...

The signal is sent `DELAY_S` after the phase begins, or at its end if that is earlier.
"""

import os
import signal
import subprocess
import sys
import threading
import time

from autoops import cli
from autoops.skills.drills import service_drill, teardown
from autoops.tools.faults.actions import InjectFault
from autoops.tools.faults.services import undo

PHASE_FUNCTIONS = {
    "arming": (undo, "arm_timer"),
    "injection": (InjectFault, "apply"),
    "response": (service_drill, "wait_for_result"),
    "revert": (teardown, "end_drill"),
}


def get_daemon_pid():
    return int(subprocess.check_output(["systemctl", "show", "--value", "-pMainPID", "autoops"]))


def schedule_kill(phase, delay_s, pids):
    owner, name = PHASE_FUNCTIONS[phase]
    run_phase, once_lock = getattr(owner, name), threading.Lock()

    def kill_processes(moment):
        if once_lock.acquire(blocking=False):
            os.write(2, f"killed {moment} {time.time()}\n".encode())
            for pid in pids:
                os.kill(pid, signal.SIGKILL)

    def run_phase_and_kill(*arguments):
        timer = threading.Timer(delay_s, kill_processes, ["within"])
        timer.daemon = True
        timer.start()
        result = run_phase(*arguments)
        kill_processes("after")
        return result

    setattr(owner, name, run_phase_and_kill)


def main():
    fault, service, phase, delay_s, *victims = sys.argv[1:]
    daemon_pid = get_daemon_pid()
    assert daemon_pid, "autoops.service is not running"
    pids = {"daemon": daemon_pid, "drill": os.getpid()}
    schedule_kill(phase, float(delay_s), [pid for name, pid in pids.items() if name in victims])
    sys.argv[1:] = "drill", fault, "--service", service, "--json"
    cli.main()


if __name__ == "__main__":
    main()
