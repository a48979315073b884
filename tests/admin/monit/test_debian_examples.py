"""The examples in Debian's monit package, converted on a real host."""

import re
import tomllib

import pytest

from tests.hosts.guest import CONFIG_FILE
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

CONTROL_FILE = "/root/monitrc"
# Monit refuses a user or a program that does not exist.
CREATE_MISSING_PROGRAMS = r"""
    useradd data; useradd dba
    grep -ohE '(/etc/init.d|/my/cleanup|/usr/local/bin)/[a-z0-9.-]+' -r /etc/monit | sort -u |
    while read -r path; do [ -e "$path" ] || install -D /bin/true "$path"; done
"""


def test_import_lists_every_check_that_monit_parses(host):
    host.run_shell(CREATE_MISSING_PROGRAMS)
    uncommented_monitrc = re.sub(r"(?m)^#(?!#)", "", host.read_file("/etc/monit/monitrc"))
    for text in (
        uncommented_monitrc.replace("gid, unmonitor", "gid"),  # Monit rejects its own example
        "set daemon 120\ninclude /etc/monit/conf-available/*\n",
    ):
        host.write_file(CONTROL_FILE, text, 0o600)
        monit_output = host.get_output("monit", "-c", CONTROL_FILE, "-tv")
        monit_names = re.findall(r"(?m)^\w[\w ]* Name +=\s(\S+)", monit_output)
        result = host.run_json("import", "monit", CONTROL_FILE)
        print(result["summary"])
        statements = [entry["statement"].split() for entry in result["statements"]]
        names = {words[2] for words in statements if words[0] == "check"} - {"$HOST"}
        assert names == set(monit_names) - {host.get_output("uname", "-n")}
        assert not [entry for entry in result["statements"] if "ignored:" in entry["reason"]]
        dependency_count = sum(words[0].startswith("depend") for words in statements)
        assert dependency_count == monit_output.count("Depends on Service")
        assert len(tomllib.loads(result["config"])["service"]) == monit_output.count("Process Name")


def test_imported_nginx_configuration_restarts_killed_service(host):
    host.write_file(
        CONTROL_FILE,
        """include /etc/monit/conf-available/nginx
           check directory spool path /var/spool if failed permission 755 then alert""",
    )
    host.run_shell(f"mkdir -p /etc/autoops; autoops import monit {CONTROL_FILE} >{CONFIG_FILE}")
    host.run_cli("cycle", "monitoring", exit_code=None)
    host.run("touch", "/var/spool/routine")
    assert host.run_json("tool", "check-files", exit_code=None)["status"] == "OK"
    host.run("chmod", "777", "/var/spool")
    assert host.run_json("tool", "check-files", exit_code=None)["status"] != "OK"
    host.start_process("autoops", "run")
    original_pid = host.get_unit_property("nginx", "MainPID")
    host.run("systemctl", "kill", "--signal=KILL", "nginx")
    wait_until(lambda: host.get_unit_property("nginx", "MainPID") not in ("0", original_pid), 60)
    status = "import urllib.request; print(urllib.request.urlopen('http://127.0.0.1/').status)"
    assert host.run_python(status) == "200"


def test_imported_content_and_timestamp_tests_report_findings(host):
    host.run_shell("cd /var/tmp; touch app.log marker; echo rows >dump.sql")
    host.write_file(
        CONTROL_FILE,
        """check file app path /var/tmp/app.log if content = "^FATAL" then alert
           check file dump path /var/tmp/dump.sql if timestamp > 2 hours then alert
           check file marker path /var/tmp/marker if timestamp > 2 hours then alert""",
    )
    host.run_shell(f"mkdir -p /etc/autoops; autoops import monit {CONTROL_FILE} >{CONFIG_FILE}")
    host.run_cli("cycle", "monitoring", exit_code=None)
    assert not re.search("app.log|dump|marker", host.run_cli("check", exit_code=None).stdout)
    host.run_shell("cd /var/tmp; echo FATAL >>app.log; touch -d '3 hours ago' marker")
    output = host.run_cli("check", exit_code=None).stdout
    assert "FATAL" in output
    assert "marker: not modified for 2h" in output
    assert "[[job]]" in host.read_file(CONFIG_FILE)
