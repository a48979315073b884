"""`autoops coverage` on disposable hosts."""

import pytest

from tests.support.coverage import apply_fixes, get_row, get_states, list_fixes

pytestmark = pytest.mark.host

POSTGRESQL = "postgresql@15-main"
SETUP_SCRIPT = """
systemctl enable --now postgresql mariadb redis-server cron
runuser -u postgres -- psql -c 'CREATE DATABASE shop' -c 'CREATE DATABASE blog'
mariadb -e 'CREATE DATABASE wiki; CREATE TABLE wiki.page AS SELECT 1 AS id'
redis-cli save
mkdir -p /mnt/backup
echo '0 3 * * * root KEY=hunter2 /usr/local/bin/export.sh' >/etc/cron.d/export
"""
INITIAL_CONFIG = """
[[service]]
name = "nginx"
probe = "tcp://127.0.0.1:80"
repair = "never"
[[backup]]
name = "old"
sources = ["/var/lib/mysql/wiki", "/etc/nginx"]
databases = ["postgresql:///shop"]
destination = "/mnt/backup"
"""


def test_coverage_of_stock_server_after_applying_fixes_has_no_gaps(host):
    host.run_shell(SETUP_SCRIPT)
    host.write_config(INITIAL_CONFIG)
    coverage = host.run_json("coverage")
    assert {row["name"] for row in coverage["rows"]} == {
        *("autoops", "alerts", "nginx", "cron", "mariadb", POSTGRESQL, "redis-server"),
        *("export", "old"),
    }
    assert get_states(coverage, "nginx") == "yes gap gap gap gap gap"
    assert get_row(coverage, POSTGRESQL)["databases"] == ["blog", "shop"]
    assert "no job dumps blog" in get_row(coverage, POSTGRESQL)["cells"]["backed_up"]["detail"]

    host.write_config(apply_fixes(INITIAL_CONFIG, coverage["rows"]))
    host.write_file(
        "/etc/cron.d/export", list_fixes([get_row(coverage, "export")], "manual")[0]["text"] + "\n"
    )
    for fix in list_fixes(coverage["rows"], "run_command"):
        if " backup " in fix["text"] or "=redis-server" in fix["text"]:
            host.run_shell(fix["text"], exit_code=None)

    coverage = host.run_json("coverage")
    for name in ("nginx", "mariadb", POSTGRESQL):
        assert get_states(coverage, name) == "yes yes yes yes yes gap", get_row(coverage, name)
    assert get_states(coverage, "redis-server") == "yes yes yes yes yes yes"
    assert get_states(coverage, "export") == "yes - - - - -"

    host.run("systemctl", "stop", "mariadb")
    host.write_config('[[backup]]\nname = "raw"\nsources = ["/var/lib"]\ndestination = "/mnt"')
    host.run_cli("cycle", "infra", exit_code=None)
    assert "hunter2" not in host.run_cli("report", "--json").stdout
    cell = get_row(host.run_json("coverage"), POSTGRESQL)["cells"]["backed_up"]
    assert "copies the files of the running server" in cell["detail"]
    assert host.get_unit_property("mariadb", "ActiveState") == "inactive"


def test_coverage_of_containers_after_applying_fixes_is_watched(docker_host):
    host = docker_host
    script = "echo data >/data/file; exec sleep 9999"
    host.start_container("app", "--volume=data:/data", "--health-cmd=true", script=script)
    host.write_compose_file("shop", {"web": {}, "worker": {}})
    host.run_compose("shop", "up", "--detach")
    host.run("mkdir", "-p", "/mnt/backup")
    host.write_config("")
    coverage = host.run_json("coverage")
    rows = [row for row in coverage["rows"] if row["kind"] == "container"]
    assert [row["name"] for row in rows] == ["shop", "app"]
    assert get_states(coverage, "app") == "gap gap gap gap gap gap"

    host.write_config(apply_fixes("", rows))
    host.run_cli("backup", "app", "--trial")

    coverage = host.run_json("coverage")
    assert get_states(coverage, "app") == "yes yes yes yes yes gap"
    assert get_states(coverage, "shop") == "yes gap yes unknown unknown gap"
    host.stop_engine()
    coverage = host.run_json("coverage")
    assert coverage["errors"]
    assert get_states(coverage, "app").startswith("unknown")
