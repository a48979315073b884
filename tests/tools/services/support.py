"""Runs real programs as `command` services, and the steps of monitoring one at a time."""

import json
import os
import signal
import socket
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from autoops import guard
from autoops.base import quarantine
from autoops.base.playbook import Plan
from autoops.host.process_identity import get_identity
from autoops.model import Caller
from autoops.skills.infra_review import command_services
from autoops.tools import registry
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.check import ServicesCheck
from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

SLEEP_COMMAND = ["sleep", "600"]
OK_RESPONSE = b"HTTP/1.1 200 OK\r\n\r\n"


def build_service_table(name, command=SLEEP_COMMAND, **keys):
    keys = {"name": name, "command": command, **keys}
    return "[[service]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())


def start_services(instance, *tables, **fields):
    ctx = instance.open_context(build_checks_config("services") + "".join(tables), **fields)
    command_services.start_commands(ctx)
    return ctx


def as_operator(ctx):
    return replace(ctx, caller=Caller("test", interactive=True))


def create_command_backend(ctx, name):
    return CommandBackend(ctx, ctx.config.find_service(name))


def get_pid(ctx, name):
    return create_command_backend(ctx, name).get_state().pid


def kill_service(ctx, name):
    pid = get_pid(ctx, name)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not get_identity(pid))
    return pid


def run_services_check(ctx):
    """Run a new instance of the check, as a scheduled cycle does."""
    with closing(ServicesCheck(ctx)) as check:
        return check.run_check()


def wait_for_finding(ctx):
    return wait_until(lambda: run_services_check(ctx).findings)[0]


def list_plans(ctx, finding):
    return [plan for plan in registry.get_plans(ctx, finding) if isinstance(plan, Plan)]


def execute_first_plan(ctx, finding):
    return guard.execute_action(ctx, list_plans(ctx, finding)[0].action, finding.summary)


def read_quarantine(ctx):
    return [path.read_bytes() for path in quarantine.get_quarantine_directory(ctx.home).glob("*/*")]


@contextmanager
def serve_reply(reply, tls_context=None):
    """Send `reply` to every request on loopback, and yield the port."""

    def wrap_socket(client):
        return tls_context.wrap_socket(client, server_side=True) if tls_context else client

    def serve_clients():
        with suppress(OSError):
            while True:
                client = server.accept()[0]
                with client, suppress(OSError), wrap_socket(client) as stream:
                    stream.recv(999)
                    stream.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_clients, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)
