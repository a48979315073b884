import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebhookReceiver(ThreadingHTTPServer):
    """A webhook on loopback. While `is_available` is false, it responds 503 and adds no message.

    `get_status` maps a JSON payload to the response's status, or to None for no response.
    """

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _WebhookHandler)
        self.is_available, self.messages, self.get_request_count = True, [], 0
        self.get_status = lambda _: 200
        self.requests, self.authorization = [], None
        self.url = f"json://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(payload := json.loads(body))
        status = self.server.get_status(payload) if self.server.is_available else 503
        if status == 200:
            self.server.messages.append(payload)
        if status:
            self._send_status(status)

    def do_GET(self):
        self.server.get_request_count += 1
        self.server.authorization = self.headers["Authorization"]
        self._send_status(200)

    def _send_status(self, code):
        self.send_response(code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
