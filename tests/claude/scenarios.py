"""Helpers that create the incidents for the Claude tests."""

import json
import sys

import psutil

from tests.support.polling import wait_until

SLEEP_COMMAND = [sys.executable, "-c", "import time; time.sleep(600)"]
WORKER_CONFIG = (
    f'[[service]]\nname = "worker"\ncommand = {json.dumps(SLEEP_COMMAND)}\nstable_for = "100ms"\n'
)
APP_LOG_CONFIG = '[[log]]\npath = "../app.log"\nlimit = 1\nwindow = "1h"\n'


def get_worker_pid(instance):
    return instance.run_json("tool", "manage-services", exit_code=None)["services"][0]["pid"]


def crash_worker(instance):
    instance.run_cli("cycle", "monitoring")
    process = psutil.Process(get_worker_pid(instance))
    process.kill()
    wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    return process.pid


def write_log_errors(instance, *lines):
    """Write `lines` after a first check run, so that the next run counts them."""
    log_path = instance.directory.with_name("app.log")
    log_path.touch()
    instance.run_cli("cycle", "monitoring")
    log_path.write_text("".join(f"{line}\n" for line in lines))
    return log_path


def list_audited_actions(instance):
    entries = instance.open_context(write=False).store.audit_log.list_latest(100)
    return [(entry.action, entry.result, entry.caller) for entry in entries]
