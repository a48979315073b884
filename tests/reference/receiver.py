"""A webhook on the host's loopback interface, with Discord's size limit."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.reference.network import create_socket
from tests.reference.trace import Interval, Message

PORT = 8099
MAX_CONTENT_LENGTH = 2000


class _WebhookHandler(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        title, body = payload["title"], payload["message"]
        # Discord's `content` holds both, separated by a line break.
        is_accepted = len(f"{title}\r\n{body}") <= MAX_CONTENT_LENGTH
        self.server.messages.append(Message(time.time(), payload["type"], title, body, is_accepted))
        self.send_response(200 if is_accepted else 400)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        """`GuestWebhookReceiver.messages` is the log."""


class GuestWebhookReceiver:
    """Listens until the context exits, and binds again after each reboot of the host."""

    def __init__(self, machine):
        self.messages = []
        self.outages = []
        self._machine = machine
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._is_closed = True
        self._thread.join()

    def refuse_connections(self, duration_s):
        self.outages.append(Interval(time.time(), time.time() + duration_s))

    def _is_enabled(self):
        return not self._is_closed and not any(time.time() in outage for outage in self.outages)

    def _serve_requests(self):
        while not self._is_closed:
            if self._is_enabled():
                with suppress(OSError):  # the host is rebooting, or a sender disconnected
                    self._serve_current_boot()
            time.sleep(0.05)

    def _serve_current_boot(self):
        init_pid = self._machine.get_init_pid()
        with create_socket(self._machine) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("127.0.0.1", PORT))
            listener.listen()
            listener.settimeout(0.2)
            while self._is_enabled() and self._machine.get_init_pid() == init_pid:
                with suppress(TimeoutError):
                    connection, address = listener.accept()
                    with connection:
                        _WebhookHandler(connection, address, self)
