"""Monit control files convert to configurations that load and do no more than Monit did."""

import codecs
import random
import subprocess
import tomllib
from pathlib import Path

import apprise
import pytest

from autoops import config
from autoops.admin.monit.converter import convert_control_file, format_listed_lines
from autoops.admin.monit.statements import Outcome
from autoops.errors import ConfigError
from tests.support.platforms import requires_linux

SERVICE = """\
check process shop with pidfile /run/shop.pid
  start program = "/bin/systemctl start shop-test"
  stop program = "/bin/systemctl stop shop-test"
"""
PASSWORD = "hunter2xyz"
SECRET_STATEMENTS = [
    f'set mailserver mail.example.org port 587 username "ops" password "{PASSWORD}" using tls',
    f"set httpd port 2812 allow admin:{PASSWORD}",
    f'set httpd unixsocket /run/monit.sock allow admin:"{PASSWORD}"',
    f"set mmonit https://monit:{PASSWORD}@example.org/collector",
    f"if failed port 3306 protocol mysql username root password {PASSWORD} then restart",
    f"if failed url http://ops:{PASSWORD}@localhost/ then restart",
    f"if failed port 80 protocol http with http headers [Authorization: {PASSWORD}] then alert",
    f'if failed port 6379 send "AUTH {PASSWORD}" expect "OK" then alert',
    f'if children > 3 then exec "/usr/bin/mysqladmin -p{PASSWORD} kill"',
]
BODY_STATEMENTS = [
    "if failed port 80 protocol http for 3 cycles then alert",
    "if failed port 53 type udp then alert",
    "if failed unixsocket /run/shop.sock then unmonitor",
    "if total memory > 1.5 GB for 2 cycles then alert",
    "if cpu > 50% then alert else if succeeded then alert",
    "if loadavg (5min) > 4 then alert",
    "if space usage > 80% for 2 times within 3 cycles then alert",
    "if 0 restarts within 5 cycles then timeout",
    "if does not exist then alert",
    "if changed checksum then alert",
    "if timestamp > 2 hours then alert",
    "if content = '[' then alert",
    "if status != 0 then alert",
    "if failed ping then alert",
    "ignore content = debug",
    "depends on shop, other",
    "group check",
    "mode passive",
    "every 3 cycles",
    'not every "* 0-3 * * 0"',
    "alert ops@example.org only on { timeout, nonexist }",
    "set daemon 60 with start delay 5",
    "set alert ops@example.org",
    "set mail-format { subject: it's down\n message: check if it's up }",
    *SECRET_STATEMENTS,
]


@pytest.fixture
def convert_text(tmp_path):
    def convert(text):
        file = tmp_path / "monitrc"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = convert_control_file(file)
        config.parse(result.config.encode(), tmp_path / "autoops.toml")
        return tomllib.loads(result.config), result

    return convert


def get_listing(result):
    return "\n".join(format_listed_lines(result.statements))


def run_plugin(table):
    return subprocess.run(table["command"], capture_output=True).returncode


def test_process_with_probe_and_limits_converts_cycles_and_units(convert_text):
    document, _ = convert_text(
        SERVICE.upper().replace("/BIN/SYSTEMCTL START SHOP-TEST", "/etc/init.d/shop-test start")
        + """if failed host 127.0.0.1 port 8080 with protocol http and request "/up?a=1"
                 status = 200 content = "fine" with timeout 7 seconds for 4 cycles then restart
             if totalmem > 1.5 GB for 5 cycles then restart  if 3 restarts within 20 cycles
             then timeout  set daemon 30"""
    )
    assert document["service"] == [
        {
            "name": "shop-test",
            "probe": "http://127.0.0.1:8080/up?a=1",
            "probe_status": [200],
            "probe_contains": "fine",
            "probe_interval": "30s",
            "probe_timeout": "7s",
            "probe_failures": 4,
            "restart_on": ["crashed", "hung", "probe_error"],
            "restart_stopped": True,
            "max_memory": "1536MiB",
            "limit_for": "150s",
            "max_restarts": 3,
            "restart_window": "10m",
        }
    ]


@pytest.mark.parametrize(
    "command",
    [
        "/usr/sbin/service shop-test start",
        "/usr/bin/systemctl restart shop-test.service",
        "/bin/sh -c '/etc/init.d/shop-test start'",
    ],
)
def test_start_program_names_unit(convert_text, command):
    document, _ = convert_text(f'check process x matching "x" start program = "{command}"')
    assert document["service"][0]["name"] == "shop-test"


@pytest.mark.parametrize(
    ("statement", "key", "expected"),
    [
        ("mode passive", "repair", "never"),
        ("if not exist then alert", "restart_on", []),
        ("if not exist then alert", "restart_stopped", False),
        ("onreboot nostart", "restart_stopped", False),
        ("if failed port 80 protocol http then alert", "restart_on", ["crashed"]),
        ("if failed port 80 then unmonitor", "restart_on", ["crashed"]),
        ("if total cpu > 50% then alert", "max_cpu", None),
        ('if memory > 5 MB then exec "/bin/true"', "max_memory", None),
        ('every "* 8-19 * * 1-5"', "repair", "ask"),
    ],
)
def test_process_without_restart_action_is_not_restarted(convert_text, statement, key, expected):
    document, _ = convert_text(SERVICE + statement)
    assert document["service"][0].get(key) == expected


def test_dependencies_with_cycle_keep_first_edge(convert_text):
    other = SERVICE.replace("shop", "db")
    document, result = convert_text(f"{SERVICE} depends on db, rc\n{other} depends on shop")
    assert [table.get("depends_on") for table in document["service"]] == [["db-test"], None]
    assert "monitrc:8: not converted: depends on shop" in get_listing(result)


def test_not_every_pauses_service_throughout_window(convert_text):
    _, result = convert_text(SERVICE + 'not every "* * * * *"')
    [window] = config.parse(result.config.encode(), Path("autoops.toml")).maintenance
    assert window.subjects == ("shop-test",)
    assert all(window.is_active_at(1_800_000_000 + offset_s) for offset_s in range(0, 130, 5))


@requires_linux("the generated checks use /bin/sh and /proc")
def test_process_without_unit_tests_pid_file_and_pattern(convert_text, tmp_path):
    pid_file, marker = tmp_path / "it's $(a).pid", f"{tmp_path}/marker"
    document, _ = convert_text(
        f"""check process a-test pidfile "{pid_file}" start "/bin/true 'a b'"
            check process A-test matching "{marker}" """
    )
    by_pid_file, by_pattern = document["check"]
    assert by_pid_file["repair_command"] == ["/bin/true", "a b"]
    assert "repair_command" not in by_pattern
    with subprocess.Popen([marker], executable="cat", stdin=subprocess.PIPE) as process:
        pid_file.write_text(str(process.pid))
        assert [run_plugin(by_pid_file), run_plugin(by_pattern)] == [0, 0]
    assert [run_plugin(by_pid_file), run_plugin(by_pattern)] == [2, 2]


@requires_linux("the generated checks use /bin/sh")
@pytest.mark.parametrize(("exit_code", "expected"), [(0, 0), (1, 0), (2, 2), (7, 2)])
def test_program_status_comparison_sets_exit_code(convert_text, exit_code, expected):
    document, _ = convert_text(
        f"""check program p path "/bin/sh -c 'exit {exit_code}'" if status > 1 then alert"""
    )
    assert run_plugin(document["check"][0]) == expected


@requires_linux("the programs have Linux paths")
def test_program_with_cron_schedule_is_disabled(convert_text):
    document, result = convert_text(
        'check program p path /bin/true every "0 3 * * *" if status != 0 then alert'
    )
    assert document == {}
    assert "# [[check]]" in result.config


@requires_linux("the programs have Linux paths")
def test_program_with_uid_does_not_run_as_root(convert_text):
    _, result = convert_text(
        'check program p path "/bin/true" as uid nobody if status != 0 then alert'
    )
    assert '"/sbin/runuser", "-u", "nobody", "--", "/bin/true"]' in result.config


@requires_linux("Monit's paths are POSIX paths")
def test_file_tests_select_table_by_kind(convert_text, tmp_path):
    for name in ("program", "dump.sql", "app.log"):
        (tmp_path / name).write_text("content")
    document, result = convert_text(
        rf"""check file a path {tmp_path}/program if failed checksum then unmonitor
            check file b path {tmp_path}/dump.sql if timestamp > 25 hours then alert
            check file c path {tmp_path}/app.log if failed permission 640 then alert
              ignore content = "debug" if content = "\<fatal\>" then alert
              if timestamp > 1 hour then alert
            check file d path {tmp_path}/missing if changed checksum then alert"""
    )
    assert document["watch"] == [{"path": f"{tmp_path}/program"}]
    assert [(job["name"], job["schedule"]) for job in document["job"]] == [("b", "25h")]
    [log], [age_check] = document["log"], document["check"]
    assert (log["match"], log["ignore"], log["limit"]) == ([r"\bfatal\b"], ["debug"], 1)
    assert run_plugin(age_check) == 0
    assert "missing does not exist" in get_listing(result)


@requires_linux("Monit's paths are POSIX paths")
def test_system_and_filesystem_limits_become_thresholds(convert_text):
    document, _ = convert_text(
        """set daemon 60 check system $HOST if loadavg (5min) per core > 3 for 2 cycles then alert
           if memory usage > 95% then alert
           check filesystem root path / if space usage > 85% then alert
           if space free < 5% then alert"""
    )
    assert document["thresholds"] == {
        "load": {"warning": "300%", "critical": "400%", "for": "2m"},
        "memory": {"warning": "95%", "critical": "95%", "for": "1m"},
    }
    assert document["disk"] == [{"path": "/", "warning": "85%", "critical": "95%"}]


def test_mail_settings_become_apprise_url(convert_text):
    document, _ = convert_text(
        """set mailserver smtp.example.org port 587 username "a@b.org" password "p/w@:#%41" tls,
             backup.example.org port 2525
           set mail-format { from: Monit <m@example.org> } set alert ops+a@example.org"""
    )
    [url] = document["notify"]["urls"]
    mail = apprise.Apprise.instantiate(url)
    assert (mail.smtp_host, mail.port, mail.secure_mode) == ("smtp.example.org", 587, "starttls")
    assert (mail.user, mail.password) == ("a@b.org", "p/w@:#%41")
    assert (mail.from_addr[1], mail.targets[0][1]) == ("m@example.org", "ops+a@example.org")


def test_includes_with_glob_template_cycle_and_missing_file(convert_text, tmp_path, monkeypatch):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/shop").write_text(f"{SERVICE} include template\n include monitrc")
    (tmp_path / "conf.d/shop~").write_text(SERVICE.replace("shop", "old"))
    (tmp_path / "conf.d/binary").write_bytes(b"\0")
    (tmp_path / "template").write_text("mode passive\nif children > 3 then alert")
    monkeypatch.chdir(tmp_path)
    document, result = convert_text("include conf.d/*\ninclude 'no such file'")
    assert document["service"] == [{"name": "shop-test", "repair": "never"}]
    for expected in ("template:2: not converted", "includes itself", "binary file", "no readable"):
        assert expected in get_listing(result)


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + SERVICE.replace("\n", "\r\n").encode(),
        b"# caf\xe9 isn't UTF-8\n" + SERVICE.encode(),
        SERVICE.encode("utf-16"),
    ],
    ids=["bom-crlf", "latin-1", "utf-16"],
)
def test_encoding_does_not_change_result(convert_text, data):
    assert convert_text(data)[0] == convert_text(SERVICE)[0]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x7fELF\0", "binary file"),
        (b"root:x:0:0", "no set, check or include"),
        (b'\ncheck file a path "/a', 'monitrc:2: unbalanced "'),
        (b"#" * 1_000_001, "exceeds the limit"),
    ],
    ids=["binary", "other-format", "quote", "size"],
)
def test_invalid_file_raises_config_error(convert_text, data, expected):
    with pytest.raises(ConfigError, match=expected):
        convert_text(data)


def test_random_statements_are_each_converted_or_listed(convert_text, tmp_path):
    generator = random.Random(1)
    headers = [
        'check process shop pidfile /run/shop.pid\nstart "/etc/init.d/shop-test start"',
        'check process "a\x7f\\x64]" matching shop',
        f'check file "data" path "{tmp_path}/monitrc"',
        "check host other address 192.0.2.1",
        "check system $HOST",
        "check filesystem root path /",
        "check program p path /bin/true",
        "check network n interface eth0",
    ]
    for _ in range(25):
        sources = []
        for header in generator.choices(headers, k=3):
            sources += [*header.split("\n"), *generator.sample(BODY_STATEMENTS, 5)]
        _, result = convert_text("\n".join(sources))
        line_number, expected_line_numbers = 1, []
        for source in sources:
            expected_line_numbers.append(line_number)
            line_number += source.count("\n") + 1
        assert [statement.line for statement in result.statements] == expected_line_numbers
        for statement in result.statements:
            is_listed = f"# {statement.format_line()}\n" in result.config
            assert is_listed == bool(statement.reason) == (statement.outcome != Outcome.CONVERTED)
        assert PASSWORD not in repr(result.statements)


def test_statement_reported_as_converted_changes_configuration(convert_text):
    original_document, _ = convert_text(SERVICE)
    for source in BODY_STATEMENTS:
        document, result = convert_text(SERVICE + source)
        if result.statements[-1].outcome is Outcome.CONVERTED:
            assert document != original_document, source


def test_random_word_deletions_still_give_valid_configuration(convert_text):
    generator = random.Random(2)
    for _ in range(40):
        words = " ".join([SERVICE, *generator.sample(BODY_STATEMENTS, 8)]).split()
        kept_words = [w for w in words if generator.random() > 0.15 or set(w) & set("\"'{}")]
        _, result = convert_text(" ".join(["set daemon 5", *kept_words]))
        assert result.statements


def test_command_prints_configuration_and_lists_on_stderr(instance, tmp_path):
    file = tmp_path / "monitrc"
    file.write_text(SERVICE + "if children > 3 then alert")
    result = instance.run_cli("import", "monit", file)
    assert tomllib.loads(result.stdout)["service"][0]["name"] == "shop-test"
    assert "monitrc:4: not converted: if children > 3" in result.stderr
    assert instance.run_json("import", "monit", file)["config"] == result.stdout
    assert "is a directory" in instance.run_cli("import", "monit", tmp_path, exit_code=1).stderr
    assert not instance.home.state_dir.exists()


@pytest.mark.parametrize("protocol", ["pgsql", "mysql"])
def test_database_probe_error_does_not_restart(convert_text, protocol):
    document, _ = convert_text(f"{SERVICE} if failed port 5000 protocol {protocol} then restart")
    assert document["service"][0]["restart_on"] == ["crashed", "hung"]


def test_restart_stopped_is_listed(convert_text):
    assert "undoes `systemctl stop`" in get_listing(convert_text(SERVICE)[1])


@requires_linux("runs sh")
@pytest.mark.parametrize(("size_bytes", "exit_code"), [(1023, 2), (1024, 0)])
def test_minimum_size_reports_smaller_file(convert_text, tmp_path, size_bytes, exit_code):
    (path := tmp_path / "dump").write_bytes(b"x" * size_bytes)
    document, _ = convert_text(f"check file dump path {path} if size < 1 KB then alert")
    assert run_plugin(document["check"][-1]) == exit_code


@requires_linux("uses file modes")
def test_import_output_file_with_password_becomes_private(instance, tmp_path):
    (file := tmp_path / "monitrc").write_text(f"{SECRET_STATEMENTS[0]} set alert a@example.org")
    with open(output_path := tmp_path / "output.toml", "w") as output:
        output_path.chmod(0o644)
        assert instance.start_cli("import", "monit", str(file), stdout=output).wait() == 0
    assert PASSWORD in output_path.read_text()
    assert output_path.stat().st_mode & 0o777 == 0o600
