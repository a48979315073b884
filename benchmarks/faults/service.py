#!/usr/bin/python3
"""A small HTTP service with bugs that a request triggers. Each bug is bounded.

It is installed under several names. `GET /` answers with its PID.
"""

import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

STATE_DIRECTORY = Path("/var/lib/shop", Path(sys.argv[0]).name)
MB = 1_000_000


class FaultyService(HTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), RequestHandler)
        self.busy_until, self.leaked_resources, self.trace_log = 0.0, [], None

    def spin(self, seconds: str) -> None:
        self.busy_until = time.monotonic() + min(float(seconds), 60)

    def leak(self) -> None:
        self.leaked_resources = [b"x" * (120 * MB)]

    def hold(self, path: str) -> None:
        self.leaked_resources.append(open(path, "rb"))  # noqa: SIM115 - never closing it is the bug

    def debug(self, path: str, megabytes: str) -> None:
        self.trace_log = open(path, "ab", buffering=0)  # noqa: SIM115 - a log stays open
        self.trace_log.write(b"DEBUG cart recalculated for a guest\n" * (int(megabytes) * MB // 36))

    def serve_requests(self) -> None:
        while True:
            self.timeout = 0 if time.monotonic() < self.busy_until else 0.5
            self.handle_request()
            if self.trace_log:
                self.trace_log.write(b"DEBUG idle\n")


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path in ("/spin", "/leak", "/hold", "/debug"):
            getattr(self.server, url.path[1:])(**dict(parse_qsl(url.query)))
        body = str(os.getpid()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    if (STATE_DIRECTORY / "cold").exists():
        time.sleep(6)
    if (STATE_DIRECTORY / "corrupt").exists():
        time.sleep(0.3)
        sys.exit("fatal: queue segment 0042 is truncated")
    FaultyService(int(sys.argv[1])).serve_requests()
