import json
import re
import sys

import pytest

from autoops import config

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it asserts POSIX modes")


def join_summaries(result, section, severity):
    return " ".join(v["summary"] for v in result["probes"][section] if v["severity"] == severity)


def test_init_config_has_no_cleanup_rules(instance):
    instance.run_cli("init")
    written_config, _ = config.load(instance.home)
    assert (written_config.mode, written_config.cleanups, written_config.watches) == (
        "repair",
        (),
        (),
    )
    assert instance.run_json("doctor")["status"] == "WARNING"


@posix_only
def test_init_config_has_mode_600(instance):
    instance.run_cli("init")
    assert instance.home.config_file.stat().st_mode & 0o777 == 0o600


def test_init_examples_are_valid_when_uncommented(instance):
    text = instance.run_json("init", "--watch-only", "--dry-run")["text"]
    assert not instance.directory.exists()
    uncommented = re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", text)
    parsed_config = config.parse(uncommented.encode(), instance.home.config_file)
    assert parsed_config.mode == "watch"
    assert all(
        (
            parsed_config.services,
            parsed_config.watches,
            parsed_config.cleanups,
            parsed_config.backups,
        )
    )


def test_init_existing_config_requires_force_and_is_backed_up(instance):
    instance.write_config("not even [toml")
    assert "--force" in instance.run_cli("init", exit_code=1).stdout
    assert instance.home.config_file.read_text() == "not even [toml"
    instance.run_cli("init", "--force")
    config.load(instance.home)
    assert [path.read_text() for path in instance.home.private_dir.glob("*.toml")] == [
        "not even [toml"
    ]


def test_doctor_without_config_warns_and_creates_no_files(instance):
    result = instance.run_json("doctor")
    assert "no receiver" in join_summaries(result, "alerts", "WARNING")
    assert "installed" in join_summaries(result, "scheduling", "WARNING")
    assert not instance.directory.exists()


def test_doctor_invalid_config_reports_unknown_key(instance):
    instance.write_config("[notfy]\n")
    assert "notfy" in join_summaries(
        instance.run_json("doctor", exit_code=1), "configuration", "CRITICAL"
    )


def test_doctor_reports_missing_path_program_and_invalid_url(instance):
    instance.write_config("""
        notify.urls = ["nosuch://user:hunter2@127.0.0.1"]
        log = [{ path = "missing/*.log" }, { path = "journal" }]
        service = [{ name = "worker", command = ["no-such-program"] }]
    """)
    process_result = instance.run_cli("doctor", "--json", exit_code=1)
    result = json.loads(process_result.stdout)
    assert join_summaries(result, "configuration", "WARNING").endswith("*.log")
    assert "no-such-program" in join_summaries(result, "programs", "CRITICAL")
    assert "url 1" in join_summaries(result, "alerts", "CRITICAL")
    assert "hunter2" not in process_result.stdout + process_result.stderr


def test_doctor_test_alert_is_delivered(instance, receiver):
    instance.write_config(f'notify.urls = ["{receiver.url}"]')
    assert "delivered" in join_summaries(
        instance.run_json("doctor", "--test-alert"), "test alert", "OK"
    )
    assert len(receiver.messages) == 1


def test_doctor_test_alert_without_receiver_fails(instance):
    assert join_summaries(
        instance.run_json("doctor", "--test-alert", exit_code=1), "test alert", "CRITICAL"
    )
