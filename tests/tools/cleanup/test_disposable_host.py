import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

CLEANUP_RULE = '[[cleanup]]\npath = "/mnt/small/junk"\nolder_than = "0"\n'
FILL_DISK_SCRIPT = """
    mkdir -p /mnt/small/junk
    for n in $(seq 10 49); do head -c 200000 /dev/urandom > /mnt/small/junk/$n; done
    cat /dev/zero > /mnt/small/precious || true
"""


def read_df_column(host, column):
    return int(host.get_output("df", f"--output={column}", "/mnt/small").split()[-1].rstrip("%"))


@pytest.mark.parametrize("home", ["/srv/home", "/mnt/small/home"])
def test_free_disk_space_works_on_full_filesystem(host, home):
    host.write_file(f"{home}/autoops.toml", build_checks_config("health") + CLEANUP_RULE)
    host.run_shell(FILL_DISK_SCRIPT)
    assert read_df_column(host, "avail") == 0
    result = host.run_json("--home", home, "tool", "free-disk-space", "--path", "/mnt/small")
    assert result["status"] == "OK", result
    assert 70 <= read_df_column(host, "pcent") <= 77
    remaining_names = host.get_output("ls", "/mnt/small/junk").split()
    assert remaining_names == [str(number) for number in range(50 - len(remaining_names), 50)]
    assert host.path_exists("/mnt/small/precious")


def test_cleanup_skips_nested_mounts_and_bind_mounted_system_directory(host):
    host.write_config(CLEANUP_RULE + '[[cleanup]]\npath = "/mnt/alias"\nolder_than = "0"\n')
    host.run_shell("""
        cd /mnt/small; mkdir -p junk/bound junk/other data /mnt/alias
        touch data/precious junk/old junk/file
        mount --bind data junk/bound; mount --bind data/precious junk/file
        mount -t tmpfs -o size=1m none junk/other; touch junk/other/precious
        mount --bind /etc /mnt/alias
    """)
    for options in (["--dry-run"], []):
        root_entry, alias_entry = host.run_json("cleanup", *options, exit_code=1)["actions"]
        assert root_entry["data"]["deleted"] == ["/mnt/small/junk/old"]
        assert root_entry["data"]["problems"] == []
        assert alias_entry["result"] == "refused"
        assert "system directory" in alias_entry["detail"]


def test_cleanup_retains_empty_log_directory_owned_by_package(host):
    host.write_config('[[cleanup]]\npath = "/var/log"\nolder_than = "0"\n')
    host.run_shell("systemctl stop nginx; mkdir /var/log/nginx/2020")
    host.run_cli("cleanup")
    assert host.get_output("ls", "/var/log/nginx") == ""
    host.run("systemctl", "start", "nginx")


@pytest.mark.parametrize("redirect", [">>", ">"])
def test_growing_log_is_trimmed_on_full_disk(host, redirect):
    host.write_config(
        build_checks_config("health") + CLEANUP_RULE.replace('"0"', '"7d"') + "trim = true\n"
    )
    log = "/mnt/small/junk/app.log"
    host.run_shell("mkdir /mnt/small/junk")
    host.start_process("sh", "-c", f"exec {redirect} {log}; seq 9999999; exec sleep 600")
    wait_until(lambda: read_df_column(host, "avail") == 0)
    tail = host.get_output("tail", "-c", "200000", log)
    host.run_cli("cycle", "monitoring", exit_code=None)
    assert read_df_column(host, "pcent") < 10
    assert host.get_output("tail", "-c", "200000", log) == tail


@pytest.mark.parametrize(
    ("repair", "expect_restart"), [("auto", True), ("ask", False), ("never", False)]
)
def test_configured_holder_of_deleted_file_is_restarted_per_repair_mode(
    host, repair, expect_restart
):
    host.write_config(
        build_checks_config("health") + f'[[service]]\nname = "nginx"\nrepair = "{repair}"\n'
    )
    host.write_file("/etc/nginx/conf.d/small.conf", "access_log /mnt/small/access.log;\n")
    host.run_shell(
        "systemctl restart nginx; cd /mnt/small; cat /dev/zero >> access.log || rm access.log"
    )
    host.run_cli("cycle", "monitoring", exit_code=None)
    assert (read_df_column(host, "pcent") < 10) is expect_restart
