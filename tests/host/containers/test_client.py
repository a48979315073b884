import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config.containers import ContainersConfig, normalize_engine_address
from autoops.errors import HostError
from autoops.host.containers import find_engine_address, may_have_engine
from autoops.host.containers.client import ContainerEngine, EngineUnavailableError
from autoops.host.containers.logs import parse_log
from autoops.host.containers.model import ContainerSummary, parse_time_ns
from tests.host.containers.support import build_response, serve_responses

TIMESTAMP = b"1970-01-02T00:00:00.000000007Z "


@pytest.mark.parametrize(
    ("latest", "minimum", "expected"),
    [("1.41", "1.12", "1.41"), ("1.52", "1.44", "1.44"), ("1.60", "1.50", "1.50")],
)
def test_list_containers_uses_version_that_engine_supports(latest, minimum, expected):
    responses = {
        "/_ping": build_response("OK", latest),
        "/version": build_response({"MinAPIVersion": minimum}),
        f"/v{expected}/containers/json": build_response([{"Id": "a", "Names": ["/x/y", "/web"]}]),
    }
    with serve_responses(responses) as engine:
        assert [container.name for container in engine.list_containers()] == ["web"]
        assert engine.inspect_container("other") is None


@pytest.mark.parametrize("response", [b"HTTP/1.1 200 OK\r\n\r\n", b"SSH-2.0-OpenSSH_9.2\r\n"])
def test_ping_of_other_server_names_address(response):
    with serve_responses({"/_ping": response}) as engine, pytest.raises(HostError) as error:
        engine.ping()
    assert str(error.value) == f"{engine.address} is not the API of Docker or Podman"


def test_ping_of_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as server:
        engine = ContainerEngine(f"tcp://127.0.0.1:{server.getsockname()[1]}", 0.05)
        with pytest.raises(EngineUnavailableError, match="did not answer"):
            engine.ping()


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))),
    st.integers(1, 50),
    st.booleans(),
)
def test_parse_log_with_any_piece_size_returns_lines(lines, piece_size, is_framed):
    records = [TIMESTAMP + line.encode() + b"\r\n" for line in lines]
    body = b"".join((b"\1\0\0\0" + len(r).to_bytes(4)) * is_framed + r for r in records)
    pieces = [body[start : start + piece_size] for start in range(0, len(body), piece_size)]
    parsed = [(line.time_ns, line.text) for line in parse_log(pieces)]
    assert parsed == [(86400 * 10**9 + 7, line) for line in lines]


@pytest.mark.parametrize("text", ["0001-01-01T00:00:00Z", "", "yesterday"])
def test_parse_time_ns_of_zero_or_invalid_time_is_zero(text):
    assert parse_time_ns(text) == 0


def test_project_from_labels_of_image_is_ignored():
    labels = {"com.docker.compose.project": "shop", "com.docker.compose.version": "2.29"}
    assert ContainerSummary("a", labels=labels).project is None


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/srv/my engine.sock", "unix:///srv/my%20engine.sock"),
        (" UNIX:///srv/a.sock", "unix:///srv/a.sock"),
        ("tcp://127.0.0.1", "tcp://127.0.0.1:2375"),
    ],
)
def test_normalize_engine_address_accepts_usual_forms(address, expected):
    assert normalize_engine_address("socket", address) == expected


@pytest.mark.parametrize(
    "address", ["", "a.sock", "unix://srv/a.sock", "ssh://a", "tcp://a:b", "npipe:////./pipe/a"]
)
def test_containers_config_with_invalid_socket_names_value(address):
    with pytest.raises(ValueError, match=f'socket is "{address}"'):
        ContainersConfig(address)


def test_find_engine_address_prefers_configuration_to_environment(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/a.sock")
    assert find_engine_address(ContainersConfig()) == "unix:///nonexistent/a.sock"
    assert find_engine_address(ContainersConfig("/nonexistent/b")) == "unix:///nonexistent/b"
    assert not may_have_engine(ContainersConfig())
