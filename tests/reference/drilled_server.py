"""The reference server with `drill = true` on every service, and one `command` service."""

import re

from tests.hosts.guest import CONFIG_FILE
from tests.reference.server import ReferenceServer
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML
from tests.support.polling import wait_until

FAULTS = ("kill_service", "hang_service", "break_config")
UNIT_DRILLS = [
    *((fault, name) for name in ("postgresql", "redis-server", "nginx") for fault in FAULTS),
    ("kill_service", "shop"),
    ("hang_service", "shop"),
    ("kill_service", "cron"),
]
"""Every drill that is possible on a unit. `shop` has no `config`, and `cron` has no probe."""
NGINX_FILE = "/etc/nginx/nginx.conf"
DRILL_KEYS = 'drill = true\nstable_for = "2s"\nprobe_interval = "1s"\n'
WORKER_TABLE = f"""
[[service]]
name = "worker"
command = ["/usr/bin/python3", "/opt/worker.py"]
probe = "http://127.0.0.1:8100/"
config = ["/etc/worker.toml"]
{DRILL_KEYS}"""
WORKER_PROGRAM = """\
import http.server, tomllib
address = "127.0.0.1", tomllib.load(open("/etc/worker.toml", "rb"))["port"]
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""
INJECT_AND_DIE = """
    import os, signal, sys
    from autoops.config.drills import DrillScope
    from autoops.context import open_context
    from autoops.host.paths import get_default_home
    from autoops.host.process_identity import get_own_identity
    from autoops.skills.drills import runner

    ctx, (fault, name) = open_context(get_default_home()), sys.argv[1:]
    owner = get_own_identity()
    lease = runner.start_drill(ctx, fault, DrillScope.HOST, owner=owner, service_name=name)
    print(getattr(lease, "reason", "injected"), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


class DrilledServer:
    """The reference server with the configuration of `autoops init`, and `drill = true`."""

    def __init__(self, host, service_keys=""):
        self.host = host
        ReferenceServer(host).set_up()
        host.write_file("/opt/worker.py", WORKER_PROGRAM)
        host.write_file("/etc/worker.toml", "port = 8100\n")
        host.run_cli("init")
        config = host.read_file(CONFIG_FILE).replace('"postgresql@15-main"', '"postgresql"')
        self._config = re.sub(
            r"(?m)^\[\[service\]\]\n", rf"\g<0>{DRILL_KEYS}{service_keys}", config
        )
        self.original_nginx_config = host.read_file(NGINX_FILE)
        self.configure(service_keys)
        daemon_pid = host.start_process("autoops", "run")
        pattern = "/var/lib/autoops/state/private/configs/*/good/*/version.json"
        wait_until(lambda: host.run_shell(f"ls {pattern} | wc -l") == "4")
        self.stop_process(daemon_pid)

    def configure(self, tables="", old="", new=""):
        assert old in self._config
        config = self._config.replace(old, new)
        self.host.write_config(f"{config}\n{RELAXED_THRESHOLDS_TOML}{WORKER_TABLE}{tables}")

    def stop_process(self, pid):
        self.host.run("kill", pid)
        wait_until(lambda: not self.host.path_exists(f"/proc/{pid}"))

    def run_drill(self, fault, service):
        [result] = self.host.run_json("drill", fault, "--service", service, exit_code=None)
        return result

    def inject_and_die(self, fault, service="nginx"):
        assert self.host.run_python(INJECT_AND_DIE, fault, service, exit_code=None) == "injected"

    def is_working(self, port=80):
        command = ("curl", "--silent", "--fail", "--max-time", "2", f"127.0.0.1:{port}")
        return self.host.run(*command, exit_code=None).returncode == 0

    def wait_for_revert(self):
        """Wait without running autoops, since any of its commands would revert the fault."""
        script = (
            "find /etc/systemd/system -name 'autoops-drill-*'; pgrep -f 'drills[.]failsafe' ||:"
        )
        wait_until(lambda: not self.host.run_shell(script), 120)
        wait_until(self.is_working)
