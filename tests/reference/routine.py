"""Routine work, done as an administrator does it and without telling the watcher."""

import time
from contextlib import suppress

from tests.hosts.guest import CONFIG_FILE
from tests.hosts.linux import PACKAGE_DIRECTORY
from tests.reference.network import create_socket
from tests.reference.server import NGINX_SITE_FILE, POSTGRESQL_DIRECTORY, RELEASE

DEPLOY_DOWNTIME_S = 3
JUNK_CONNECTION_COUNT = 12


def upgrade_package(server, component):
    """Reinstall the cached package, which runs the maintainer scripts of an upgrade."""
    server.host.run_shell(
        f"DEBIAN_FRONTEND=noninteractive dpkg -i {PACKAGE_DIRECTORY}/{component}*.deb"
    )


def deploy_app(server):
    server.control_unit("stop", "shop")
    server.write_release(RELEASE | {"title": f"Shop {time.time():.0f}"})
    time.sleep(DEPLOY_DOWNTIME_S)
    server.control_unit("start", "shop")


def reload_service(server, component):
    server.control_unit("reload", component)


def rotate_logs(server):
    # Debian's rules for some installed packages fail while their service is disabled.
    server.host.run_shell(
        "cd /etc/logrotate.d; logrotate --force nginx postgresql-common redis-server"
    )


def reboot_host(server):
    server.host.reboot()


def run_job(server):
    server.run_job()


def edit_nginx_config(server):
    header = f"add_header X-Revision {time.time():.0f};"
    server.host.run("sed", "-i", f"/listen 80/a {header}", NGINX_SITE_FILE)
    server.control_unit("reload", "nginx")


def edit_postgresql_config(server):
    _append_line(server, f"{POSTGRESQL_DIRECTORY}/postgresql.conf", "work_mem = 8MB")
    server.control_unit("reload", "postgresql")


def edit_redis_config(server):
    _append_line(server, "/etc/redis/redis.conf", "maxmemory 200mb")
    server.control_unit("restart", "redis")


def edit_autoops_config(server):
    """Set `notify.remind_after` to a new value. Under another watcher there is no such file."""
    if server.host.path_exists(CONFIG_FILE):
        setting = f'remind_after = "{14400 + int(time.time()) % 3600}s"'
        edits = ("-e", "/^remind_after/d", "-e", rf"/^\[notify\]/a {setting}")
        server.host.run("sed", "-i", *edits, CONFIG_FILE)


def send_junk_to_sshd(server):
    for _ in range(JUNK_CONNECTION_COUNT):
        with create_socket(server.host.machine) as sock:
            sock.settimeout(10)
            sock.connect(("127.0.0.1", 22))
            with suppress(ConnectionError):
                sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
                while sock.recv(1024):
                    pass


def open_temporary_listener(server):
    command = "/usr/bin/python3 -m http.server --bind 127.0.0.1 --directory /var/www/html 8123"
    server.host.run("timeout", 20, *command.split(), exit_code=124)


def _append_line(server, path, line):
    server.host.run("tee", "--append", path, input=f"{line}\n")
