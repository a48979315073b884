"""Dumps and restore tests of Debian's PostgreSQL and MariaDB, through the CLI."""

import json
from pathlib import Path

import pytest

from tests.hosts.fixtures import boot_linux_host
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

SHOP_URLS = ["postgresql:///shop", "mysql:///shop"]
RESTIC_TEMPLATE = Path(__file__).parents[1] / "restic_repository"


class DatabaseJob:
    def __init__(self, host, name):
        self.host, self.name, self.directory = host, name, f"/mnt/{name}"
        host.run("mkdir", self.directory)
        self.backend_keys = {"destination": self.directory}

    def use_restic(self):
        self.host.run_shell(f"""
            cp -r {RESTIC_TEMPLATE}/. {self.directory}
            cd {self.directory}; mkdir data index locks snapshots
            echo correct-horse >/root/password
        """)
        self.backend_keys = {"restic": self.directory, "password_file": "/root/password"}

    def configure(self, databases, **keys):
        keys = {"name": self.name, "databases": databases, **self.backend_keys, **keys}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
        self.host.write_config("\n".join(["[[backup]]", *lines]))

    def run_backup(self, *options, exit_code=0):
        """Return the details of the run's actions."""
        result = self.host.run_json("backup", self.name, *options, exit_code=exit_code)
        return "\n".join(action["detail"] for action in result["actions"])

    def list_dump_snapshots(self):
        options = ["--repo", self.directory, "--password-file", "/root/password", "--json"]
        output = self.host.get_output("restic", "snapshots", *options)
        return sorted(s["paths"][0] for s in json.loads(output) if "dump:" in s["tags"][0])


def run_psql(host, database, script):
    command = ("psql", "-qAt", "--set=ON_ERROR_STOP=1", database)
    return host.get_output(*command, input=script, user="postgres")


def list_processes(host, *selection):
    return host.get_output("ps", "-o", "args=", *selection, exit_code=None)


@pytest.fixture(scope="module")
def host():
    with boot_linux_host() as guest:
        guest.run("systemctl", "start", "postgresql", "mariadb")
        run_psql(guest, "postgres", Path(__file__).with_name("postgresql.sql").read_text("utf-8"))
        guest.run("mariadb", input=Path(__file__).with_name("mariadb.sql").read_text("utf-8"))
        yield guest


@pytest.fixture
def job(host, request):
    return DatabaseJob(host, f"job{abs(hash(request.node.name))}")


@pytest.mark.parametrize("backend", ["archive", "restic"])
def test_backup_stock_servers_restores_every_row(host, job, backend):
    if backend == "restic":
        job.use_restic()
    job.configure(SHOP_URLS, sources=["/etc/nginx"])

    detail = job.run_backup("--trial")

    assert "postgresql:///shop into a temporary server and found its 3 tables with 5,004" in detail
    assert "mysql:///shop into a temporary server and found its 2 tables with 5,002" in detail
    assert not list_processes(host, "-u", "nobody")
    host.run_cli("restore", job.name, "--to", f"/tmp/{job.name}")
    output = host.run_shell(f"""
        cd /tmp/{job.name}/databases; test -f ../etc/nginx/nginx.conf
        grep -q 'ROLE app .*SCRAM' globals/postgresql.sql; grep -q 'USER.*`app`' globals/mysql.sql
        runuser -u postgres -- createdb {job.name}
        runuser -u postgres -- pg_restore --dbname {job.name} <shop.dump
        mariadb -e 'CREATE DATABASE {job.name}'; mariadb {job.name} <shop.sql
        mariadb -e 'GRANT ALL ON {job.name}.* TO app@localhost'
        mariadb -N {job.name} -e 'CALL add_order(); SELECT COUNT(*), MIN(note = "new"),
            (SELECT note FROM orders WHERE id = 0) FROM orders; DROP EVENT purge_orders'
    """)
    assert output.split() == ["5001", "0", "new"]
    assert run_psql(host, job.name, "SELECT count(*) FROM orders") == "5000"


def test_restore_test_odd_names_and_foreign_servers_never_reach_live_server(host, job):
    odd_name = "-odd%2Fna'me =ü"
    job.configure([f"postgresql:///{odd_name}", f"mysql:///{odd_name}", "postgresql:///linked"])
    query = "SELECT sessions FROM pg_stat_database WHERE datname = 'shop'"
    session_count = run_psql(host, "postgres", query)

    detail = job.run_backup("--trial")

    assert (detail.count("1 table with 1 row"), detail.count("loaded")) == (2, 3)
    assert run_psql(host, "postgres", query) == session_count


def test_restore_test_violated_constraint_fails(host, job):
    run_psql(
        host,
        "postgres",
        r"""CREATE DATABASE invalid; \connect invalid
        CREATE TABLE t AS SELECT -1 AS id; ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0) NOT VALID;
        UPDATE pg_constraint SET convalidated = true WHERE conname = 'c'""",
    )
    job.configure(["postgresql:///invalid"])
    assert "table public.t has 0 of its 1 row" in job.run_backup("--trial", exit_code=1)


def test_restore_test_killed_leaves_no_server_or_directory(host, job):
    job.configure(["mysql:///shop"])
    pid = host.start_process("autoops", "backup", job.name, "--trial")
    wait_until(lambda: "mariadb" in list_processes(host, "-u", "nobody"), 60)

    host.run("sh", "-c", f"kill -KILL {pid}")

    wait_until(lambda: "autoops-restore-test" not in host.get_output("ls", "/var/tmp"), 60)
    wait_until(lambda: not list_processes(host, "-u", "nobody"), 60)


def test_backup_passwords_in_urls_reach_no_output(host, job):
    logins = ["postgresql://app:p%40ss%2Fw0rd-pg@localhost", "mysql://app:p@ss%2Fw0rd-my@localhost"]
    urls = [f"{login}/shop" for login in logins]
    job.configure([*urls, *(url.replace("w0rd", "w0rd-wrong") for url in urls), "mysql:///absent"])

    detail = job.run_backup(exit_code=1)

    for message in ("password authentication failed", "Access denied", "Unknown database 'absent'"):
        assert message in detail
    assert "saved the other 3 files" in detail
    assert "w0rd" not in detail + host.run_cli("doctor", exit_code=None).stdout
    paths = (job.directory, "/var/lib/autoops", "/var/log/autoops")
    host.run("grep", "-r", "--exclude=last-good.toml", "w0rd", *paths, exit_code=1)


def test_backup_locked_tables_fails_and_leaves_nothing(host, job):
    job.use_restic()
    job.configure(["mysql:///shop"], keep=1)
    job.run_backup()
    job.run_backup()
    job.configure(SHOP_URLS, keep=1, timeout="12s")
    lock_commands = (
        ("psql", "shop", "-c", "BEGIN; LOCK orders; SELECT pg_sleep(60)"),
        ("mariadb", "shop", "-e", "LOCK TABLES orders WRITE; SELECT SLEEP(60)"),
    )
    pids = [host.start_process(*lock_commands[0], user="postgres")]
    pids.append(host.start_process(*lock_commands[1]))
    lock_query = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    try:
        wait_until(lambda: run_psql(host, "shop", lock_query), 30)
        wait_until(lambda: "User sleep" in host.get_output("mariadb", "-e", "SHOW PROCESSLIST"), 30)
        detail = job.run_backup(exit_code=1)
    finally:
        host.run("sh", "-c", 'kill -INT "$@"', "kill", *pids)

    assert "cannot dump postgresql:///shop: pg_dump: error" in detail
    assert "cannot dump mysql:///shop: mariadb-dump" in detail
    assert not list_processes(host, "-C", "pg_dump,mariadb-dump,restic")
    assert job.list_dump_snapshots() == ["/globals+mysql.sql", "/shop.sql"]


def test_backup_second_cluster_detects_emptied_database(host, job):
    host.run("pg_createcluster", "15", "second", "--port=5544", "--start")
    script = r"CREATE DATABASE shop; \connect shop \\ CREATE TABLE t AS SELECT 1"
    run_psql(host, "--port=5544", script)
    job.configure(["postgresql:///shop", "postgresql://:5544"])
    job.run_backup()
    run_psql(host, "--port=5544", r"\connect shop \\ TRUNCATE t")

    assert "postgresql://:5544/shop no longer has any rows" in job.run_backup(exit_code=3)
