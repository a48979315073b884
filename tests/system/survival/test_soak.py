"""`autoops run` under steady faults. SOAK_MINUTES sets how long; the default is 30."""

import os
import random
import time

import psutil
import pytest

from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.system.survival.workload import WorkloadFixture

DURATION_S = 60 * float(os.environ.get("SOAK_MINUTES", "30"))
PHASE_COUNT = 6
SCHEDULE_TOML = '[schedule]\ndaily-ops = "1m"\nredteam = "2m"\n[drills]\nscheduled = true\n'


@pytest.mark.long
@pytest.mark.timeout(DURATION_S + 600)
@requires_linux("it counts file descriptors")
def test_daemon_leaks_no_memory_descriptors_or_threads(instance, receiver):
    workload, rng = WorkloadFixture(instance, receiver, SCHEDULE_TOML), random.Random(1)
    daemon = psutil.Process(instance.start_daemon().pid)

    def disable_receiver():
        receiver.is_available = False

    def rewrite_config():
        instance.write_config(workload.toml.replace('"1s"', f'"{rng.randrange(900, 1100)}ms"'))

    faults = [workload.kill_worker, workload.write_error_lines, workload.revert_faults] * 3
    faults += [
        workload.delete_flag_file,
        workload.modify_watched_file,
        workload.rotate_log,
        workload.create_temporary_files,
    ]
    faults += [disable_receiver, rewrite_config]
    phase_minimums = []
    for _ in range(PHASE_COUNT):
        samples, deadline = [], time.monotonic() + DURATION_S / PHASE_COUNT
        while time.monotonic() < deadline:
            rng.choice(faults)()
            time.sleep(rng.uniform(0.5, 2.5))
            usage = (daemon.memory_info().rss >> 10, daemon.num_fds(), daemon.num_threads())
            samples.append((*usage, len(daemon.children())))
        # A leak raises the minimum. A maximum only reflects the work in progress.
        phase_minimums.append([min(column) for column in zip(*samples, strict=True)])
        print("KiB, descriptors, threads, children:", phase_minimums[-1], flush=True)
    workload.revert_faults()
    instance.run_cli("accept", instance.home.config_file)

    wait_until(lambda: not workload.list_unresolved_summaries(), 300)
    wait_until(lambda: instance.run_json("status")["alerts"]["waiting"] == 0, 200)
    print(len(workload.list_audit_entries()), "actions;", len(receiver.messages), "messages")
    assert len(workload.list_workers()) == 1
    for baseline, final, tolerance in zip(
        phase_minimums[1], phase_minimums[-1], (2048, 2, 1, 1), strict=True
    ):
        assert final <= baseline + tolerance, phase_minimums
