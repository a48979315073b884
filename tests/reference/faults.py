"""Faults, as context managers: entering injects one, and exiting undoes it as an operator would.

Exiting changes nothing that a watcher has already repaired.
"""

from contextlib import contextmanager

from tests.reference.server import (
    JOB_INPUT_FILE,
    JOB_QUERY,
    NGINX_SITE,
    NGINX_SITE_FILE,
    RELEASE,
    SPOOL_DIRECTORY,
)
from tests.support.polling import wait_until


@contextmanager
def kill_main_process(server, component):
    server.control_unit("kill", component, "--signal=KILL", "--kill-whom=main")
    yield
    server.ensure_running(component)


@contextmanager
def freeze_processes(server, component):
    server.control_unit("kill", component, "--signal=STOP")
    yield
    server.ensure_running(component)


@contextmanager
def deploy_crashing_release(server, component):
    """The release has no port, so the app exits with a traceback a second after each start."""
    yield from _deploy_bad_release(server, component, {"title": "Shop", "startup_delay_s": 1})


@contextmanager
def deploy_failing_release(server, component):
    """The release has no title, so every request gets HTTP 500."""
    yield from _deploy_bad_release(server, component, {"port": RELEASE["port"]})


@contextmanager
def corrupt_redis_dump(server, component):
    """Redis exits at each start, until systemd's start limit."""
    server.host.run_shell("echo corrupt >/var/lib/redis/dump.rdb")
    server.control_unit("kill", component, "--signal=KILL", "--kill-whom=main")
    yield
    server.host.run_shell("rm /var/lib/redis/dump.rdb")
    server.ensure_running(component)


@contextmanager
def exhaust_connections(server, component):
    host = server.host
    pid = host.start_process(
        *("setpriv", "--reuid=shop", "--regid=shop", "--clear-groups"),
        *("/usr/bin/python3", "/opt/shop/connection_leak.py", component),
    )
    wait_until(
        lambda: "holding" in host.get_output("cat", f"/var/tmp/output.{pid}", exit_code=None)
    )
    yield
    host.run("kill", pid)
    server.ensure_running(component)


@contextmanager
def misroute_proxy(server, component):
    """nginx loads a valid configuration with the wrong upstream port, and answers HTTP 502."""
    yield from _reload_bad_site(
        server, component, NGINX_SITE.replace(":8000", ":8001"), exit_code=0
    )


@contextmanager
def break_reload(server, component):
    """nginx rejects the configuration, and keeps serving with the previous one."""
    yield from _reload_bad_site(server, component, NGINX_SITE.replace("_pass", "_pas"), exit_code=1)


@contextmanager
def fill_disk(server, component):
    path = f"{SPOOL_DIRECTORY}/upload.bin"
    # The size bounds the write. The retries take the blocks that a request was using.
    server.host.run_shell(f"for try in 1 2 3; do head -c 17M /dev/zero >>{path} || sleep 0.1; done")
    yield
    server.host.run("rm", "-f", path)


@contextmanager
def fail_job(server, component):
    server.host.write_file(JOB_INPUT_FILE, "SELECT * FROM missing_table")
    server.run_job(exit_code=1)
    yield
    server.host.write_file(JOB_INPUT_FILE, JOB_QUERY)
    server.control_unit("reset-failed", component)
    server.run_job()


def _deploy_bad_release(server, component, release):
    server.write_release(release)
    server.control_unit("restart", component)
    yield
    server.write_release(RELEASE)
    server.control_unit("restart", component, exit_code=None)
    server.ensure_running(component)


def _reload_bad_site(server, component, site_config, exit_code):
    server.host.write_file(NGINX_SITE_FILE, site_config)
    server.control_unit("reload", component, exit_code=exit_code)
    yield
    server.host.write_file(NGINX_SITE_FILE, NGINX_SITE)
    server.ensure_running(component)
    server.control_unit("reload", component)
