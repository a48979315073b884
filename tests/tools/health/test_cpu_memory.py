import sys
from functools import partial

import psutil
import pytest

from autoops.host import processes
from autoops.host.resources import CpuTimes, ResourceReader
from autoops.model import Status
from autoops.tools.health import cpu_memory
from autoops.tools.health.check import HealthCheck
from autoops.tools.health.cpu_memory import CpuUsageWindow
from tests.support.checks import get_finding, spawn_script, subscribe_check, wait_for_finding
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads files laid out like /proc")
MB = 1024 * 1024
MEMINFO = """MemTotal: 1024000 kB
MemAvailable: 102400 kB
SwapCached: 100 kB
SwapTotal: 1000 kB
SwapFree: 400 kB
"""


@pytest.fixture
def write_kernel_files(tmp_path):
    """Return a function that writes fake /proc and /sys files and returns their root."""

    def write_files(files):
        for name, text in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_text(str(text))
        return tmp_path / "root"

    write_files(
        {"proc/meminfo": MEMINFO, "proc/loadavg": "0.1 0 0", "proc/stat": "cpu  0 0 0 0 0 0 0 0"}
    )
    return write_files


def read_memory(root):
    return ResourceReader(root).read_memory_and_swap()[0]


def test_resource_readings_match_psutil():
    start_total_s = sum(psutil.cpu_times()[:8])
    resources = ResourceReader()
    assert (
        start_total_s - 1 <= resources.read_cpu_times().total_s <= sum(psutil.cpu_times()[:8]) + 1
    )
    memory, swap = resources.read_memory_and_swap()
    assert 0 < memory.used_bytes < memory.total_bytes <= psutil.virtual_memory().total
    assert swap.total_bytes == psutil.swap_memory().total


def test_cpu_times_count_nice_as_busy_and_iowait_as_idle(write_kernel_files):
    root = write_kernel_files({"proc/stat": "cpu  100 700 0 100 100 0 0 0 50 50\ncpu0 1"})
    assert ResourceReader(root).read_cpu_times() == CpuTimes(8, 10)


def test_cpu_window_first_sample_and_counter_reset_return_none():
    window = CpuUsageWindow(core_count=1, window_s=1)
    times = [(50, 100), (51, 101), (1, 2), (1.25, 3)]
    assert [window.add_sample(CpuTimes(*pair)) for pair in times] == [None, 100, None, 25]


def test_cpu_window_averages_over_one_idle_second():
    window = CpuUsageWindow(core_count=1, window_s=10)
    percentages = [
        window.add_sample(CpuTimes(second - (second > 15), second)) for second in range(30)
    ]
    assert min(percentages[1:]) == 90


def test_memory_cgroup_v2_uses_smallest_ancestor_limit_excluding_cache(write_kernel_files):
    root = write_kernel_files(
        {
            "proc/self/cgroup": "0::/pod/app/leaf\n",
            "sys/fs/cgroup/pod/app/leaf/memory.max": "max\n",
            "sys/fs/cgroup/pod/app/memory.max": 800 * MB,
            "sys/fs/cgroup/pod/memory.max": 200 * MB,
            "sys/fs/cgroup/pod/memory.current": 190 * MB,
            "sys/fs/cgroup/pod/memory.stat": f"inactive_file {100 * MB}\nactive_file {40 * MB}\n",
        }
    )
    assert (read_memory(root).percent, read_memory(root).scope) == (25, "cgroup /pod")


def test_memory_cgroup_v1_container_uses_root_limit(write_kernel_files):
    root = write_kernel_files(
        {
            "proc/self/cgroup": "4:memory:/docker/4f2a\n0::/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 100 * MB,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 90 * MB,
            "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MB}\n",
        }
    )
    assert (read_memory(root).percent, read_memory(root).scope) == (60, "cgroup /")


def test_memory_limit_on_autoops_unit_is_ignored(write_kernel_files):
    unit = "/system.slice/autoops.service"
    root = write_kernel_files(
        {"proc/self/cgroup": f"0::{unit}\n", f"sys/fs/cgroup{unit}/memory.max": MB}
    )
    assert (read_memory(root).percent, read_memory(root).scope) == (90, "host")


def test_memory_zfs_arc_above_minimum_counts_as_available(write_kernel_files):
    arcstats = f"name type data\nc_min 4 {100 * MB}\nsize 4 {600 * MB}\ndata_size 4 7\n"
    assert read_memory(write_kernel_files({"proc/spl/kstat/zfs/arcstats": arcstats})).percent == 40


def test_memory_and_load_findings_appear_after_min_duration(
    instance, clock, write_kernel_files, monkeypatch
):
    root = write_kernel_files({"proc/loadavg": "9000.0 0 0"})
    monkeypatch.setattr(cpu_memory, "ResourceReader", partial(ResourceReader, root))
    check = subscribe_check(HealthCheck(instance.open_context("", clock=clock)))
    first_report = check.run_check()
    assert {"memory", "load"} <= set(first_report.pending)
    assert first_report.samples["swap_percent"] == 50
    clock.sleep(301)
    memory, load = wait_for_finding(check, "memory"), wait_for_finding(check, "load")
    assert (memory.kind, memory.severity, load.kind) == (
        "memory_high",
        Status.CRITICAL,
        "load_high",
    )
    assert memory.evidence["scope"] == "host"
    assert f"(pid {memory.evidence['processes'][0]['pid']})" in memory.summary


def test_unreadable_load_does_not_affect_memory_evaluation(
    instance, write_kernel_files, monkeypatch
):
    monkeypatch.setattr(
        cpu_memory,
        "ResourceReader",
        partial(ResourceReader, write_kernel_files({"proc/loadavg": "?"})),
    )
    report = HealthCheck(instance.open_context("", write=False)).run_check()
    assert get_finding(report, "load").severity is Status.UNKNOWN
    assert get_finding(report, "memory").severity is Status.CRITICAL


def test_one_shot_check_notes_skipped_min_duration(instance, write_kernel_files, monkeypatch):
    root = write_kernel_files({"proc/loadavg": "9000.0 0 0"})
    monkeypatch.setattr(cpu_memory, "ResourceReader", partial(ResourceReader, root))
    finding = get_finding(HealthCheck(instance.open_context("", write=False)).run_check(), "load")
    assert "right now" in finding.summary
    assert "only after 5 min" in finding.advice


def test_one_shot_check_samples_cpu_and_names_top_process(instance):
    busy_loop_code = "import time\nend = time.monotonic() + 20\nwhile time.monotonic() < end: pass"
    busy_process = instance.spawn_process([sys.executable, "-c", busy_loop_code])
    ctx = instance.open_context("[thresholds]\ncpu = { warning = '0.1%' }", write=False)
    finding = get_finding(HealthCheck(ctx).run_check(), "cpu")
    assert finding.kind == "cpu_high"
    assert finding.evidence["processes"][0]["name"] in finding.summary
    wait_until(
        lambda: busy_process.pid in [process.pid for process, _ in processes.list_top_cpu(1000)]
    )


def test_top_memory_sorts_by_resident_size(instance):
    process, _ = spawn_script(instance, "held = b'x' * 40_000_000")
    sizes = {top_process.pid: size for top_process, size in processes.list_top_memory(10_000)}
    assert sizes[process.pid] > 40_000_000
    assert list(sizes.values()) == sorted(sizes.values(), reverse=True)
