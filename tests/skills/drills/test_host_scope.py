"""Drills in scope `host`, with thresholds low enough for a small load to reach them."""

import os
from contextlib import closing

import pytest

from autoops.config.base import ThresholdLevels
from autoops.config.drills import DrillsConfig
from autoops.host.resources import ResourceReader
from autoops.tools.faults import limits
from autoops.tools.faults.base import DrillSkippedError
from autoops.tools.faults.registry import DRILLS
from autoops.units import Percent
from tests.support.drill_residue import (
    RELAXED_THRESHOLDS_TOML,
    find_drill_processes,
    find_drill_residue,
)
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

GB = 1_000_000_000


@pytest.mark.parametrize(
    ("used_bytes", "total_bytes", "level", "expected_reason"),
    [
        (10 * GB, 100 * GB, 80, "drills.max_disk is 2 GB"),
        (89 * GB, 100 * GB, 90, "less than 10 GB of disk free"),
        (0.7 * GB, GB, 80, "less than 256 MB of disk free"),
        (85 * GB, 100 * GB, 80, "already past 80%"),
    ],
)
def test_load_exceeding_limit_or_min_free_is_rejected(
    used_bytes, total_bytes, level, expected_reason
):
    with pytest.raises(DrillSkippedError, match=expected_reason):
        limits.compute_load_bytes(
            "disk",
            used_bytes,
            total_bytes,
            ThresholdLevels(Percent(level), Percent(99)),
            DrillsConfig(),
        )


def test_unsafe_host_drills_are_skipped_with_reason(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("health"))
    names = ["stress_cpu", "stress_memory", "fill_disk", "kill_service", "crash_loop"]

    drills = instance.run_json("drill", "--scope", "host", *names)

    assert [(drill["fault"], drill["outcome"]) for drill in drills] == [
        (n, "skipped") for n in names
    ]
    assert drills[3]["reason"] == "no [[service]] has drill = true"
    assert all(drill["reason"] for drill in drills)
    assert find_drill_residue(instance) == []


def test_control_and_open_port_run_in_host_scope(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML)

    drills = instance.run_json("drill", "--scope", "host", "control", "open_port")

    assert [(drill["outcome"], drill["clean"]) for drill in drills] == [("passed", True)] * 2
    assert find_drill_residue(instance) == []


def test_tamper_files_only_adds_file_to_config_directory(instance):
    instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config("files"))
    original_stat = instance.home.config_file.stat()

    [drill] = instance.run_json("drill", "--scope", "host", "tamper_files")

    assert (drill["outcome"], drill["response"], drill["recover_s"]) == (
        "passed",
        ["escalate"],
        None,
    )
    assert [path.name for path in instance.directory.iterdir() if path.is_file()] == [
        "autoops.toml"
    ]
    assert instance.home.config_file.stat().st_ctime_ns == original_stat.st_ctime_ns
    assert find_drill_residue(instance) == []


@pytest.mark.long
def test_stress_memory_reaches_threshold_and_releases_memory(instance):
    with closing(ResourceReader()) as resources:
        memory, _ = resources.read_memory_and_swap()
    level = memory.percent + 100 * 300e6 / memory.total_bytes
    levels = f'memory = {{ warning = "{level:.2f}%", critical = 100, for = "0" }}'
    instance.write_config(
        RELAXED_THRESHOLDS_TOML.replace("memory = { warning = 99, critical = 100 }", levels)
        + build_checks_config("health")
    )

    [drill] = instance.run_json("drill", "--scope", "host", "stress_memory")

    assert (drill["outcome"], drill["response"]) == ("passed", ["escalate"])
    assert not find_drill_processes(instance)


@pytest.mark.long
def test_stress_cpu_runs_at_idle_priority(instance):
    levels = 'cpu = { warning = 95, critical = 100, for = "2s" }'
    instance.write_config(
        RELAXED_THRESHOLDS_TOML.replace(
            'cpu = { warning = 100, critical = 100, for = "1h" }', levels
        )
        + '[checks]\ninterval = "200ms"\n'
    )
    if any(a["subject"] == "cpu" for a in instance.run_json("check", exit_code=None)["anomalies"]):
        pytest.skip("the CPU is busy already")
    drill_process = instance.start_cli("drill", "--scope", "host", "stress_cpu")

    def list_idle_processes():
        return [
            p
            for p in find_drill_processes(instance)
            if os.sched_getscheduler(p.pid) == os.SCHED_IDLE
        ]

    wait_until(lambda: len(list_idle_processes()) == os.cpu_count())
    assert drill_process.wait(120) == 0
    assert not find_drill_processes(instance)


@pytest.mark.host
def test_fill_disk_deletes_no_user_files(host):
    host.run_shell(
        "mkdir /mnt/home; mount -t tmpfs -o size=400m tmpfs /mnt/home; mkdir /mnt/home/old"
    )
    host.write_file("/mnt/home/old/precious", "x" * 100_000)
    host.write_file(
        "/mnt/home/autoops/autoops.toml",
        RELAXED_THRESHOLDS_TOML
        + '[[disk]]\npath = "/mnt/home"\nwarning = 10\n'
        + '[[cleanup]]\npath = "/mnt/home/old"\nolder_than = "1ms"\n',
    )
    home_options = ("--home", "/mnt/home/autoops")

    [drill] = host.run_json(*home_options, "drill", "--scope", "host", "fill_disk")
    host.run_cli(*home_options, "cycle", "monitoring", exit_code=None)

    assert (drill["outcome"], drill["response"], drill["clean"]) == ("passed", ["escalate"], True)
    assert host.path_exists("/mnt/home/old/precious")
    assert "is not a drill target" in host.run_cli(*home_options, "audit").stdout
    assert not host.path_exists("/mnt/home/autoops/drills")


@pytest.mark.host
def test_kill_service_and_log_errors_pass_under_systemd(host):
    host.write_config(
        RELAXED_THRESHOLDS_TOML + '[[service]]\nname = "nginx"\ndrill = true\nstable_for = "1s"\n'
    )
    original_pid = host.get_unit_property("nginx", "MainPID")

    drills = host.run_json(
        "drill", "--scope", "host", "kill_service", "inject_log_errors", exit_code=None
    )

    assert [(d["outcome"], d["reason"], d["clean"]) for d in drills] == [("passed", "", True)] * 2
    assert host.get_unit_property("nginx", "ActiveState") == "active"
    assert host.get_unit_property("nginx", "MainPID") != original_pid
    assert "autoops-drill" not in host.get_output("systemctl", "list-units", "--all")


@pytest.mark.host
def test_failsafe_timer_starts_service_after_autoops_exits(host):
    host.write_config(RELAXED_THRESHOLDS_TOML + '[[service]]\nname = "nginx"\ndrill = true\n')

    host.run_python("""
        from autoops.skills.drills import runner
        from autoops.config.drills import DrillScope
        from autoops.context import open_context
        from autoops.host.paths import get_default_home
        from autoops.skills.drills import setup

        ctx = open_context(get_default_home())
        lease = setup.plan_drill(ctx, "kill_service", DrillScope.HOST, owner=None)
        extra_s = 8 - lease.duration_s
        runner.start_drill(ctx, "kill_service", DrillScope.HOST, owner=None, extra_lease_s=extra_s)
    """)

    wait_until(lambda: host.get_unit_property("nginx", "ActiveState") == "failed")
    wait_until(lambda: host.get_unit_property("nginx", "ActiveState") == "active")


@pytest.mark.host
def test_kill_service_skips_unit_with_auto_restart(host):
    host.write_file("/etc/systemd/system/nginx.service.d/again.conf", "[Service]\nRestart=always\n")
    host.run("systemctl", "daemon-reload")
    host.write_config(RELAXED_THRESHOLDS_TOML + '[[service]]\nname = "nginx"\ndrill = true\n')

    [drill] = host.run_json("drill", "--scope", "host", "kill_service")

    assert drill["outcome"] == "skipped"
    assert "its service manager restarts it" in drill["reason"]


@pytest.mark.host
@pytest.mark.parametrize("user", ["root", "tester"])
def test_all_canary_drills_pass_under_systemd(host, user):
    host.run("useradd", "--create-home", "tester")
    host.write_file("/home/tester/ops/autoops.toml", RELAXED_THRESHOLDS_TOML)
    host.run("chown", "-R", user, "/home/tester/ops")

    drills = host.run_json("--home", "/home/tester/ops", "drill", user=user, exit_code=None)

    assert [(d["fault"], d["outcome"], d["reason"], d["clean"]) for d in drills] == [
        (name, "passed", "", True) for name in DRILLS
    ]
    assert (
        host.run_shell("find /home/tester -path '*canary*'; grep canary /proc/mounts || true") == ""
    )
    assert "canary" not in host.get_output("ps", "-eww", "-o", "args")
