"""Records what a release stores and prints: `python -m tests.releases.record`, as root.

It records the commit `released.REVISION`, not the working tree. That commit runs as an installed
service in a disposable host, through a scenario that writes every kind of row. Fixtures are
recorded once for each release, and are never edited.

This version of the module is for the next release: first update `released` to that release's
commit, directory and Python. It cannot record 0.1.0, because `WRITE_CLAUDE_ROWS_SCRIPT` uses the
current module names. The commit that added the 0.1.0 fixtures has the version that recorded them.
"""

import json
import shutil

from tests.hosts import base, linux
from tests.hosts.fixtures import boot_linux_host
from tests.releases import released
from tests.support.polling import wait_until

CONFIG_TOML = """
    service = [
        { name = "nginx", probe = "http://127.0.0.1/", config = ["/etc/nginx/conf.d"] },
        { name = "worker", command = ["sleep", "infinity"], stable_for = "1s" },
        { name = "queue", stable_for = "1s", config = ["/etc/queue.conf"], rollback = "auto" },
        { name = "mailer", repair = "ask" },
        { name = "indexer" },
    ]
    log = [{ path = "/var/log/app/*.log", limit = 3, window = "1h" }, { path = "/srv/absent.log" }]
    watch = [{ path = "/srv/site", restore = true }, { path = "/srv/settings" }]
    cleanup = [{ path = "/srv/spool", older_than = "1ms" }]
    backup = [{ name = "site", sources = ["/srv/site"], destination = "/srv/backup" }]
    check = [{ name = "depth", command = ["/bin/echo", "OK - 3 waiting | depth=3;10;20"] }]
    thresholds.cpu = { warning = 101, critical = 101 }
    thresholds.memory = { warning = "0.1%", critical = 101, for = "1h" }
    notify.urls = ["json://127.0.0.1:9100/down", "json://127.0.0.1/up"]
"""
CREATE_FILES_SCRIPT = r"""
    mkdir -p /srv/site/css /srv/site/empty /srv/settings /srv/spool /srv/backup /var/log/app
    cd /srv/site
    echo '<h1>Shop</h1>' > index.html
    echo 'body { margin: 0 }' > css/main.css
    echo 'not UTF-8' > "$(printf 'caf\351.txt')"
    echo 'long name' > "$(printf 'n%.0s' $(seq 150)).txt"
    echo secret > key; chmod 600 key; chown www-data: key
    ln -s index.html default.html
    ln index.html hardlink.html
    echo 'workers = 4' > /srv/settings/app.conf
    echo old > /srv/spool/job.tmp
    echo 'INFO started' > /var/log/app/app.log
    echo good > /etc/queue.conf
    for name in queue mailer indexer; do
        printf '[Service]\nExecStart=/bin/sleep infinity\n' > /etc/systemd/system/$name.service
    done
    echo 'ExecStartPre=/bin/grep -q good /etc/queue.conf' >> /etc/systemd/system/queue.service
    systemctl start queue mailer indexer
    nft 'add table inet filter; add chain inet filter input { type filter hook input priority 0; }'
    nft add rule inet filter input tcp dport 23 drop
    ip link add lan0 type veth peer name lan1
    ip address add 192.0.2.1/24 dev lan0
    ip link set lan0 up; ip link set lan1 up
    sed -i 's|^\tlocation / {|location /up { return 200; }\n&|' /etc/nginx/sites-available/default
    systemctl restart nginx
"""
# No model can be called here, so the release's own classes write what a call would leave.
WRITE_CLAUDE_ROWS_SCRIPT = """
from msgspec.structs import replace
from autoops.context import open_context
from autoops.host import paths
from autoops.incidents import repository
from autoops.state.claude_usage import ClaudeUsageRecord

ctx = open_context(paths.get_system_home())
incident = ctx.store.incidents.list_unresolved("logs")[0]
explanation = "The database is down."
repository.update_incident(ctx, incident.id, lambda i: replace(i, explanation=explanation))
ctx.store.key_value.put("claude:investigated", [incident.id])
usage = ClaudeUsageRecord(ctx.now().wall, "investigate", 0.25, True, "no answer in time")
ctx.store.records.add(usage)
"""
UNIT_NAMES = ("autoops", "autoops-web", "queue", "mailer", "indexer")
ARCHIVED_PATHS = (
    "etc/autoops",
    "etc/queue.conf",
    "opt/autoops-service",
    "srv",
    "var/lib/autoops",
    "var/log/app",
    *(f"etc/systemd/system/{name}.service" for name in UNIT_NAMES),
)
JSON_COMMANDS = (
    "audit",
    "incidents",
    "scorecard",
    "status",
    "report --dry-run",
    "check",
    "restore site",
    "tool list",
)


class ReleaseScenario:
    def __init__(self, host):
        self.host = host

    def run_command(self, command, exit_code=0):
        return self.host.get_output(released.COMMAND, *command.split(), exit_code=exit_code)

    def wait_for_incident(self, subject, state):
        wait_until(
            lambda: any(
                (incident["subject"], incident["state"]) == (subject, state)
                for incident in json.loads(self.run_command("incidents --json"))
            ),
            timeout_s=120,
        )

    def install(self):
        self.host.run("umount", base.REPO, linux.VENV, linux.PYTHON_PREFIX)
        released.install_release(self.host)
        self.host.run_shell(CREATE_FILES_SCRIPT)
        self.host.write_config(CONFIG_TOML)
        self.run_command("cycle monitoring", exit_code=None)
        self.run_command("install --web")
        wait_until(lambda: "5 services healthy" in self.run_command("status", exit_code=None))
        self.run_command("cycle infra", exit_code=None)
        self.run_command("cycle daily-ops")
        self.run_command("drill kill_service tamper_files")

    def cause_incidents(self):
        self.host.run_shell(
            "echo defaced > /srv/site/css/main.css; echo shell > /srv/site/shell.php"
        )
        self.wait_for_incident("/srv/site", "resolved")
        self.host.run_shell("echo bad > /etc/queue.conf; systemctl kill --signal=KILL queue")
        self.wait_for_incident("queue", "resolved")
        self.host.run_shell("kill -KILL $(systemctl show --value --property=MainPID mailer)")
        self.wait_for_incident("mailer", "awaiting_approval")
        self.host.run_shell("echo 'workers = 8' > /srv/settings/app.conf")
        self.wait_for_incident("/srv/settings", "escalated")
        self.host.run_shell("seq -f 'ERROR query %g failed' 5 >> /var/log/app/app.log")
        self.wait_for_incident("/var/log/app/app.log", "escalated")
        self.wait_for_incident("/srv/absent.log", "escalated")
        self.run_command("tool manage-services stop indexer")
        self.run_command("pause nginx --for 2h")
        self.run_command("drill --halt")
        self.host.run(f"{released.VENV}/bin/python", "-c", WRITE_CLAUDE_ROWS_SCRIPT)

    def save_fixtures(self):
        self.run_command("tool inject-log-errors")  # leaves a drill lease
        self.host.run("systemctl", "stop", "autoops")
        for command in JSON_COMMANDS:
            output = self.run_command(f"{command} --json", exit_code=None)
            (released.FIXTURES_DIRECTORY / f"{command.split()[0]}.json").write_text(f"{output}\n")
        token = self.host.read_file("/var/lib/autoops/state/web-token").strip()
        request = ("-fsH", f"Authorization: Bearer {token}", "http://127.0.0.1:8377/metrics")
        (released.FIXTURES_DIRECTORY / "metrics.txt").write_text(
            self.host.run("curl", *request).stdout
        )
        self.host.run("systemctl", "stop", "autoops-web")
        options = ("--format=pax", "--exclude=state/reserve")  # 2 MiB of random bytes
        self.host.run("tar", "-cf", "/root/files.tar", *options, *ARCHIVED_PATHS)
        archive = f"/proc/{self.host.machine.get_init_pid()}/root/root/files.tar"
        base.run_command("xz", archive)
        shutil.copyfile(f"{archive}.xz", released.FILESYSTEM_ARCHIVE)


if __name__ == "__main__":
    released.FIXTURES_DIRECTORY.mkdir()
    with boot_linux_host() as guest:
        scenario = ReleaseScenario(guest)
        scenario.install()
        scenario.cause_incidents()
        scenario.save_fixtures()
