"""Holds every connection that a database allows. It runs in the host under Debian's Python 3.11.

It does not reconnect, so a restart of the database ends the fault.
"""

import signal
import sys
import time

import psycopg2
import redis

REFUSAL_ERRORS = (psycopg2.OperationalError, redis.RedisError)
MAX_REFUSAL_COUNT = 10
"""Retries take the slots that other clients were using at the first refusal."""


def connect_postgresql():
    return psycopg2.connect(dbname="shop")


def connect_redis():
    connection = redis.Redis("127.0.0.1")
    connection.ping()
    return connection


def main(database):
    connect = {"postgresql": connect_postgresql, "redis": connect_redis}[database]
    connections, refusal_count = [], 0
    while refusal_count < MAX_REFUSAL_COUNT:
        try:
            connections.append(connect())
            refusal_count = 0
        except REFUSAL_ERRORS:
            refusal_count += 1
            time.sleep(0.1)
    print(f"holding {len(connections)} connections", flush=True)
    signal.pause()


if __name__ == "__main__":
    main(sys.argv[1])
