import tomllib

import pytest

from tests.hosts.guest import CONFIG_FILE

pytestmark = pytest.mark.host


def get_diagnostics_text(host):
    sections = host.run_json("doctor", exit_code=None)["probes"]
    return "\n".join(
        f"{item['severity']} {item['summary']} -> {item['advice']}"
        for item in sections["containers"] + sections["programs"]
    )


def test_init_lists_projects_and_persistent_containers(engine_host):
    host = engine_host
    host.write_compose_file("shop", {"web": {}, "db": {}})
    host.run_compose("shop", "up", "--detach")
    host.start_container("shop", "--restart=always")
    host.start_container("batch")
    host.start_container("shell", "--rm")
    host.run_cli("init")
    text = host.read_file(CONFIG_FILE)
    assert tomllib.loads(text)["service"] == [
        {"name": "shop", "compose_project": "shop"},
        {"name": "shop-container", "container": "shop"},
    ]
    assert '# container = "batch"' in text
    assert "shell" not in text
    diagnostics = get_diagnostics_text(host)
    assert "shop has 2 of 2 containers running" in diagnostics
    assert all(line.startswith("ok") for line in diagnostics.lower().splitlines())


def test_doctor_explains_wrong_names_unread_logs_and_stopped_engine(docker_host):
    host = docker_host
    host.write_compose_file("shop", {"web": {}})
    host.run_compose("shop", "up", "--detach")
    host.start_container("silent", "--log-driver=none")
    host.write_config("""
        [[service]]
        name = "site"
        container = "shop"
        [[service]]
        name = "silent"
        container = "silent"
    """)
    text = get_diagnostics_text(host)
    assert 'no container "shop" exists -> did you mean compose_project = "shop"?' in text
    assert "the log errors of silent cannot be counted" in text
    assert "the Compose project shop is running, but is not a configured service" in text

    host.stop_engine()
    assert "unix:///run/docker.sock is not running" in get_diagnostics_text(host)
    host.run_cli("init", "--force")
    assert "# No container is listed: " in host.read_file(CONFIG_FILE)
