import re

import msgspec
import pytest

from autoops.host.containers.storage import EngineDiskUsage
from autoops.tools.health.engine_consumers import list_categories
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

LOW_THRESHOLDS = "warning = 10\ncritical = 101\n"


def move_data_to_small_disk(host):
    host.stop_engine()
    host.run_shell(f"""
        directory={host.machine.data_directory}
        cp -a $directory /tmp/data
        mount -t tmpfs -o size=40M tmpfs $directory
        cp -a /tmp/data/. $directory
        mkdir /mnt/other
        mount -t tmpfs -o size=1M tmpfs /mnt/other
        head -c 900000 /dev/zero >/mnt/other/file
    """)
    host.start_engine()
    paths = (host.machine.data_directory, "/mnt/other")
    disks = "".join(f'[[disk]]\npath = "{path}"\n{LOW_THRESHOLDS}' for path in paths)
    host.write_config(build_checks_config("health") + disks)


def get_finding(host, subject):
    findings = host.run_json("check", exit_code=None)["anomalies"]
    return next(finding for finding in findings if finding["subject"] == subject)


@pytest.mark.host
def test_full_disk_names_images_logs_and_volumes(engine_host):
    host, directory = engine_host, engine_host.machine.data_directory
    move_data_to_small_disk(host)
    script = "head -c 3000000 /dev/zero >/data/rows; yes $(seq 200) | head -n 9000; touch /tmp/done"
    host.start_container("noisy", "--volume=rows:/data", script=f"{script}; exec sleep 999")
    wait_until(lambda: "done" in host.run_docker("exec", "noisy", "ls", "/tmp"))
    finding = wait_until(
        lambda: "of images" in (found := get_finding(host, directory))["summary"] and found
    )
    assert re.search(r"holds [\d.]+ MB of container logs \(noisy: ", finding["summary"])
    assert "of volumes (rows: 3 MB)" in finding["summary"]
    assert "image prune --all" in finding["advice"]
    assert not re.search(r"volume (rm|prune)|system prune|Delete", finding["advice"])
    assert "container_storage" not in get_finding(host, "/mnt/other")["evidence"]

    host.run_shell(re.search(r"`(truncate .*?)`", finding["advice"])[1])
    assert "container logs" not in get_finding(host, directory)["summary"]


@pytest.mark.host
def test_full_disk_with_frozen_engine_is_reported_without_advice_to_delete(docker_host):
    host = docker_host
    move_data_to_small_disk(host)
    host.run_docker("volume", "create", "rows")
    host.run_shell("""
        head -c 20000000 /dev/zero >/var/lib/docker/volumes/rows/_data/file
        kill -STOP $(cat /run/engine.pid)
    """)
    finding = get_finding(host, "/var/lib/docker")
    assert "/volumes/rows/_data holds 20 MB" in finding["summary"]
    assert "do not delete its files" in finding["advice"]


@pytest.mark.host
def test_cleanup_skips_relocated_data_directory(engine_host):
    host = engine_host
    host.start_container("app", "--volume=rows:/data", script="echo row >/data/file")
    host.run_docker("wait", "app")
    host.stop_engine()
    host.run_shell(f"""
        mkdir /srv/data
        cp -a {host.machine.data_directory} /srv/data/engine
        touch /srv/data/old
        sleep 1.1
    """)
    files_before = host.run_shell("find /srv/data/engine | sort")
    rules = "".join(
        f'[[cleanup]]\npath = "{path}"\nolder_than = "1s"\n'
        for path in ("/srv/data", "/srv/data/engine/volumes")
    )
    host.write_config(build_checks_config() + rules)
    result = host.run_cli("cleanup", exit_code=None)
    assert "images and volumes of a container engine" in result.stdout + result.stderr
    assert not host.path_exists("/srv/data/old")
    assert host.run_shell("find /srv/data/engine | sort") == files_before


def test_list_categories_counts_shared_layers_once_and_omits_unknown_sizes():
    response = {
        "LayersSize": 900,
        "Images": [
            {"Size": 500, "SharedSize": 200, "Containers": 0},
            {"Size": 600, "SharedSize": 200, "Containers": 1},
        ],
        "Containers": None,
        "Volumes": [{"Name": "remote", "UsageData": {"Size": -1}}],
        "BuildCache": [{"Size": 700, "Shared": False}, {"Size": 200, "Shared": True}],
    }
    images, cache, *others = list_categories(msgspec.convert(response, EngineDiskUsage), "docker")
    assert (images.size_bytes, images.detail) == (900, "at least 300 B unused")
    assert (cache.size_bytes, "`docker builder prune --all`" in cache.advice) == (700, True)
    assert [category.size_bytes for category in others] == [0, 0]
