"""Keeps an inventory current from the engine's events, so that a hung engine delays no check."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from autoops.errors import HostError
from autoops.host.containers.client import EventStream
from autoops.host.containers.connection import EngineDormantError
from autoops.host.containers.model import ContainerEvent
from autoops.tools.services.containers.inventory import ContainerInventory

_PING_INTERVAL_S = 10.0
_PINGS_PER_LISTING = 12
_MIN_STREAM_DURATION_S = 5.0
"""A stream that ends sooner is reopened after this delay, so that the watcher polls."""
_RETRY_DELAY_S = 1.0
_IDLE_RETRY_DELAY_S = 30.0


class EngineWatcher:
    def __init__(
        self, inventory: ContainerInventory, on_result: Callable[[Exception | None], None]
    ) -> None:
        """Start the thread. `on_result` receives None after each connection, or the failure."""
        self._inventory, self._on_result = inventory, on_result
        self._stream: EventStream | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="container watcher", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if stream := self._stream:
            stream.interrupt()

    def _run(self) -> None:
        delay_s = 0.0
        while not self._closed.wait(delay_s):
            started_s = time.monotonic()
            try:
                self._follow_events()
                if (delay_s := started_s + _MIN_STREAM_DURATION_S - time.monotonic()) > 0:
                    self._inventory.connect()
            except Exception as error:  # noqa: BLE001 - the check reports it
                self._on_result(error)
                is_idle = (
                    isinstance(error, EngineDormantError)
                    and not self._inventory.has_listed_containers
                )
                delay_s = _IDLE_RETRY_DELAY_S if is_idle else _RETRY_DELAY_S

    def _follow_events(self) -> None:
        """Return when the event stream ends."""
        inventory, queue = self._inventory, SimpleQueue[ContainerEvent | None]()
        self._stream = stream = inventory.connect().open_events(time.time_ns())
        try:
            threading.Thread(
                target=_read_events, args=(stream, queue), name="container events", daemon=True
            ).start()
            inventory.reload()
            self._on_result(None)
            ping_count, ping_due_s = 0, time.monotonic() + _PING_INTERVAL_S
            while not self._closed.is_set():
                with suppress(Empty):
                    if not (event := queue.get(timeout=max(0, ping_due_s - time.monotonic()))):
                        return
                    self._handle_event(event)
                if time.monotonic() >= ping_due_s:
                    ping_count, ping_due_s = ping_count + 1, time.monotonic() + _PING_INTERVAL_S
                    self._poll_engine(should_list=ping_count % _PINGS_PER_LISTING == 0)
        finally:
            stream.interrupt()

    def _handle_event(self, event: ContainerEvent) -> None:
        cached = self._inventory.containers.get(event.actor.id)
        if not (event.health_status and cached and event.health_status == cached.health.status):
            self._inventory.record_event(event)
            self._inventory.refresh_container(event.actor.id)

    def _poll_engine(self, *, should_list: bool) -> None:
        """Detect a hung engine, and the changes of health for which it sends no event."""
        inventory = self._inventory
        inventory.engine.ping()
        if should_list:
            inventory.synchronize(
                lambda container: container.is_podman and bool(container.health.status)
            )
        for container in inventory.containers.values():
            if container.status == "running" and container.health.status == "unhealthy":
                inventory.refresh_container(container.id)


def _read_events(stream: EventStream, queue: SimpleQueue[ContainerEvent | None]) -> None:
    try:
        with suppress(HostError):
            for event in stream:
                queue.put(event)
    finally:
        queue.put(None)
