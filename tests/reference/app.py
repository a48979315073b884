"""The site's application. It runs in the host under Debian's Python 3.11.

Every page needs PostgreSQL, Redis and space in the spool directory. Each request opens its own
connections, so the application never needs a restart after a database does.
"""

import json
import logging
import tempfile
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg2
import redis

RELEASE_FILE = Path("/opt/shop/release.json")
SPOOL_DIRECTORY = "/mnt/small"
DATABASE_TIMEOUT_S = 10


def render_page(release):
    with closing(psycopg2.connect(dbname="shop", connect_timeout=DATABASE_TIMEOUT_S)) as database:
        cursor = database.cursor()
        cursor.execute("SELECT count(*) FROM products")
        [product_count] = cursor.fetchone()
    with redis.Redis("127.0.0.1", socket_timeout=DATABASE_TIMEOUT_S) as cache:
        visit_count = cache.incr("visits")
    page = f"{release['title']}: {product_count} products, {visit_count} visits\n".encode()
    with tempfile.TemporaryFile(dir=SPOOL_DIRECTORY, buffering=0) as spool_file:
        spool_file.write(page)
    return page


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status, body = 200, render_page(self.server.release)
        except (psycopg2.Error, redis.RedisError, OSError, KeyError) as error:
            logging.error("GET %s failed: %r", self.path, error)
            status, body = 500, b"Internal Server Error\n"
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            logging.info("the client closed the connection")

    def log_message(self, *arguments):
        """nginx writes the access log."""


def main():
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    release = json.loads(RELEASE_FILE.read_text())
    time.sleep(release.get("startup_delay_s", 0))
    server = ThreadingHTTPServer(("127.0.0.1", release["port"]), PageHandler)
    server.release = release
    server.serve_forever()


if __name__ == "__main__":
    main()
