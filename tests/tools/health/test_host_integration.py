"""Real mounts and links, through the command line."""

import pytest

from tests.support.checks import DISABLED_THRESHOLDS_TOML
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host
DISK_THRESHOLDS_CONFIG = DISABLED_THRESHOLDS_TOML.replace("disk =", "# ").replace("inodes =", "# ")


def get_anomalies(host, *command):
    findings = host.run_json(*(command or ("cycle", "monitoring")), exit_code=None)["anomalies"]
    return {anomaly["subject"]: anomaly["summary"] for anomaly in findings}


def test_full_filesystem_is_one_finding_naming_deleted_file_process(host):
    host.write_config(build_checks_config("health") + DISK_THRESHOLDS_CONFIG)
    host.run_shell("mkdir -p /mnt/small/a /b /mnt/few; mount --bind /mnt/small/a /b")
    host.run_shell("mount -t tmpfs -o nr_inodes=100 few /mnt/few; mkdir /mnt/few/spool")
    host.run_shell("cd /mnt/few/spool; touch $(seq 95)")
    pid = host.start_process(
        "sh", "-c", "exec 3>/b/log; rm /b/log; head -c 15M /dev/zero >&3; exec sleep 99"
    )
    wait_until(lambda: host.read_file(f"/proc/{pid}/comm") == "sleep\n")
    summaries = get_anomalies(host, "check")
    assert f"sleep (pid {pid}) holds 15.7 MB in the deleted file /b/log" in summaries["/mnt/small"]
    assert "/mnt/few/spool holds 95 files" in summaries["/mnt/few"]
    assert "/b" not in summaries


def test_read_only_remount_is_critical_until_accepted(host):
    host.write_config(build_checks_config("health") + DISK_THRESHOLDS_CONFIG)
    host.run_shell("mkdir /mnt/data; mount -t tmpfs data /mnt/data")
    assert "/mnt/data" not in get_anomalies(host)
    host.run_shell("mount -o remount,bind,ro /mnt/data")
    assert "/mnt/data" not in get_anomalies(host)
    host.run_shell("mount -o remount,ro /mnt/data")
    assert "has turned read-only" in get_anomalies(host)["/mnt/data"]
    host.run_python("""
        from autoops.context import open_context
        from autoops.host.paths import get_default_home
        from autoops.tools.health.read_only import accept_read_only
        assert accept_read_only(open_context(get_default_home()), "/mnt/data/")
    """)
    assert "/mnt/data" not in get_anomalies(host)


def test_hung_mount_is_reported_without_blocking_check(host):
    host.write_config(
        build_checks_config("health")
        + DISK_THRESHOLDS_CONFIG
        + "[[disk]]\npath = '/mnt/hung/deep'\nwarning = 50"
    )
    host.run_shell("mkdir /mnt/hung; test -e /dev/fuse || mknod /dev/fuse c 10 229")
    host.run_shell("head -c 15M /dev/zero > /mnt/small/big")
    options = "fd=3,rootmode=40000,user_id=0,group_id=0"
    mount_command = f"mount -i -t fuse -o {options} silent /mnt/hung"  # a server that never answers
    pid = host.start_process(
        "sh", "-c", f"exec 3<>/dev/fuse; timeout -s KILL 2 {mount_command}; exec sleep 99"
    )
    wait_until(lambda: host.read_file(f"/proc/{pid}/comm") == "sleep\n")
    summaries = get_anomalies(host, "check")
    assert "unresponsive" in summaries["/mnt/hung"]
    assert "% full" in summaries["/mnt/small"]


def test_network_findings_require_previously_up_subject(host):
    host.write_config(build_checks_config("network"))
    host.run_shell("rm -f /etc/resolv.conf")
    assert get_anomalies(host) == {}
    host.run_shell("""
        ip link add eth7 type veth peer name veth7
        ip link set eth7 up; ip link set veth7 up
        ip address add 192.0.2.1/24 dev eth7; ip route add default via 192.0.2.2
        echo 'nameserver 127.0.0.1' > /etc/resolv.conf
    """)
    wait_until(lambda: "state UP" in host.get_output("ip", "link", "show", "eth7"))
    assert get_anomalies(host) == {}
    host.run_shell("ip link set eth7 down; echo '# nameserver 127.0.0.1' > /etc/resolv.conf")
    assert get_anomalies(host).keys() == {"link eth7", "default route", "dns"}
    host.run_cli("accept", "eth7")
    host.run_cli("accept", "default route")
    assert get_anomalies(host).keys() == {"dns"}


def test_new_port_is_reported_only_for_unconfigured_process(host):
    host.write_config(
        build_checks_config("network") + "[[service]]\nname = 'nginx'\nrepair = 'never'"
    )
    host.run_shell("systemctl stop nginx")
    assert get_anomalies(host) == {}
    host.run_shell("systemctl start nginx")
    server_command = ("/usr/bin/python3", "-m", "http.server", "--bind", "0.0.0.0", "8401")
    pid = host.start_process(*server_command, user="nobody")
    wait_until(lambda: ":8401" in host.get_output("ss", "-ltn"))
    summary = f"Port 8401/tcp is newly open on 0.0.0.0: python3 (pid {pid}), user nobody"
    assert get_anomalies(host) == {"port 8401/tcp": summary}


def test_deleted_file_process_in_chroot_is_named(host):
    host.write_config(build_checks_config("health") + DISK_THRESHOLDS_CONFIG)
    chroot_script = """if True:
        import os, time
        file = open("/mnt/small/log", "wb", 0)
        file.write(bytes(15 << 20))
        os.unlink(file.name)
        os.chroot("/usr")
        print("jailed", flush=True)
        time.sleep(99)
    """
    pid = host.start_process("python", "-c", chroot_script)
    wait_until(
        lambda: (
            host.path_exists(f"/var/tmp/output.{pid}")
            and host.read_process_output(pid) == "jailed\n"
        )
    )
    assert f"(pid {pid}) holds 15.7 MB" in get_anomalies(host, "check")["/mnt/small"]
