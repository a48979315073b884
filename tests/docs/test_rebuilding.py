"""The commands of docs/rebuilding.md rebuild the reference server on a new host."""

import pytest

from tests.docs.manual import get_code_blocks
from tests.hosts.fixtures import boot_linux_host
from tests.hosts.guest import CONFIG_FILE
from tests.reference import receiver
from tests.reference.network import fetch_page
from tests.reference.server import ReferenceServer

pytestmark = pytest.mark.host

PAGE = "docs/rebuilding.md"
RECEIVER_URL = f"json://127.0.0.1:{receiver.PORT}/swordfish"
BASE_CONFIG = f"""\
[notify]
urls = ["{RECEIVER_URL}"]

[[service]]
name = "nginx"  # the site
probe = "http://127.0.0.1/"

"""
POPULATE_SCRIPT = """
echo '0 3 * * * shop psql -c ANALYZE' >/etc/cron.d/shop
runuser -u shop -- psql -qv ON_ERROR_STOP=1 <<'SQL'
CREATE TABLE orders (id serial PRIMARY KEY, note text, receipt bytea);
INSERT INTO orders (note, receipt)
SELECT 'Grüße ' || n, sha256(n::text::bytea) FROM generate_series(1, 20000) n;
SQL
systemctl --quiet enable --now mariadb
mariadb --default-character-set=utf8mb4 <<'SQL'
CREATE DATABASE blog; USE blog;
CREATE TABLE posts (id INT AUTO_INCREMENT PRIMARY KEY, title TEXT, image BLOB);
INSERT INTO posts (title, image) SELECT CONCAT('🎉 ', seq), UNHEX(MD5(seq)) FROM seq_1_to_20000;
CREATE TABLE tags AS SELECT seq AS id FROM seq_1_to_10;
CREATE USER author@localhost IDENTIFIED BY 'ink'; GRANT SELECT ON blog.* TO author@localhost;
SQL
redis-cli set greeting hello
redis-cli save
"""
# The applications' own accounts read the tables, which also tests the roles and their grants.
SNAPSHOT_SCRIPT = """
as_shop() { runuser -u shop -- psql -Atc "$1"; }
as_author() { MYSQL_PWD=ink mariadb -u author -Ne "$1" blog; }
for table in $(as_shop 'SELECT relname FROM pg_stat_user_tables ORDER BY 1'); do
    as_shop "SELECT '$table', count(*), md5(string_agg(t::text, ',' ORDER BY id)) FROM $table t"
done
as_shop 'SELECT last_value FROM orders_id_seq'
for table in $(as_author 'SHOW TABLES'); do
    as_author "SELECT count(*) FROM $table; CHECKSUM TABLE $table EXTENDED"
done
redis-cli get greeting
find /opt/shop /var/lib/export /etc/cron.d /etc/postgresql -printf '%p %u:%g %m\\n' | sort
cat /etc/cron.d/shop /var/lib/export/products.txt
"""


def mount_destination(host, directory):
    host.run("mount", "--mkdir", "--bind", directory, "/mnt/backup")


@pytest.mark.timeout(900)
def test_manual_rebuilds_reference_server_with_every_row(tmp_path):
    config = BASE_CONFIG + get_code_blocks(PAGE, "toml")[0]
    with boot_linux_host(writable=[tmp_path]) as old_host:
        mount_destination(old_host, tmp_path)
        ReferenceServer(old_host).set_up()
        old_host.run_shell(POPULATE_SCRIPT)
        old_host.write_config(config)
        old_host.run_cli("backup")
        expected_snapshot = old_host.run_shell(SNAPSHOT_SCRIPT)
    old_files = set(tmp_path.iterdir())
    assert "orders|20000|" in expected_snapshot
    assert "20000\nblog.posts" in expected_snapshot
    assert not any(b"swordfish" in path.read_bytes() for path in old_files)

    with (
        boot_linux_host(writable=[tmp_path]) as host,
        receiver.GuestWebhookReceiver(host.machine) as webhook,
    ):
        mount_destination(host, tmp_path)
        host.run("useradd", "--system", "other")  # takes the id that `shop` had
        editor_script = f"#!/bin/sh\nsed -i 's|REDACTED://json-1|{RECEIVER_URL}|' \"$1\"\n"
        host.write_file("/root/editor", editor_script, 0o700)
        for commands in get_code_blocks(PAGE, "console"):
            host.run_shell(f"export EDITOR=/root/editor\n{commands}")

        assert host.run_shell(SNAPSHOT_SCRIPT) == expected_snapshot
        status, page = fetch_page(host.machine, 80, 30)
        assert (status, page.partition(",")[0]) == (200, "Shop: 3 products")
        assert host.read_file(CONFIG_FILE) == config
        assert host.get_unit_property("autoops", "ActiveState") == "active"
        assert webhook.messages
        versions = host.run_json("restore", "db")
        assert {version["state"] for version in versions} == {"complete"}
        assert len({version["host"] for version in versions}) == 2
    assert old_files <= set(tmp_path.iterdir())
