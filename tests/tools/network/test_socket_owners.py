import socket

import pytest

from autoops.host import attribution, network
from autoops.host.containers import ports
from autoops.tools.network import socket_owners
from tests.host.containers.support import build_response, serve_responses
from tests.support.platforms import skip_on_wine

SERVICE_TOML = '[[service]]\nname = "shop"\ncompose_project = "shop"\n'


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        yield next(s for s in network.list_listeners() if (s.port, s.protocol) == (port, "tcp"))


@skip_on_wine("the owners of sockets")
@pytest.mark.parametrize(
    ("toml", "protocol", "expected"),
    [
        (SERVICE_TOML, "tcp", ("shop-web-1", True)),
        (SERVICE_TOML, "udp", ("", False)),
        (f'ignore = ["*-web-*"]\n{SERVICE_TOML}', "tcp", ("shop-web-1", False)),
        ("", "tcp", ("shop-web-1", False)),
    ],
)
def test_find_owners_of_proxy_port_names_publishing_container(
    instance, monkeypatch, listener, toml, protocol, expected
):
    assert ports.is_port_proxy("docker-proxy")
    monkeypatch.setattr(ports, "is_port_proxy", lambda _: True)
    container = {
        "Id": "a",
        "Names": ["/shop-web-1"],
        "Labels": {"com.docker.compose.project": "shop"},
        "Ports": [
            {"PrivatePort": 443, "Type": "tcp"},
            {"IP": "0.0.0.0", "PrivatePort": 80, "PublicPort": listener.port, "Type": protocol},
        ],
    }
    responses = {
        "/_ping": build_response("OK"),
        "/v1.41/containers/json": build_response([container, {"Id": "b", "Ports": None}]),
    }
    with serve_responses(responses) as engine:
        ctx = instance.open_context(f'[containers]\nsocket = "{engine.address}"\n{toml}')
        owner = socket_owners.find_owners(ctx, [listener])[listener]
    assert (owner.container_name, owner.is_expected) == expected


@skip_on_wine("the owners of sockets")
@pytest.mark.parametrize(("keys", "expected"), [("", True), ('container = "nginx"', False)])
def test_find_owners_expects_unit_only_for_system_service(
    instance, monkeypatch, listener, keys, expected
):
    monkeypatch.setattr(attribution, "get_unit", lambda _: "webserver.service")
    ctx = instance.open_context(f'[[service]]\nname = "webserver"\n{keys}')
    assert socket_owners.find_owners(ctx, [listener])[listener].is_expected is expected
