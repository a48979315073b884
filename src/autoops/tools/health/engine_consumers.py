"""Finds how much of a disk a container engine uses, for what, and how to free it."""

import glob
import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from autoops.base.background import BackgroundTask
from autoops.config.containers import ContainersConfig
from autoops.errors import HostError
from autoops.host import mounts
from autoops.host.containers import may_have_engine
from autoops.model import FrozenStruct
from autoops.tools.health.cause_analysis import FindingCause
from autoops.units import MINUTE, Size
lazy from autoops.host.containers import storage
lazy from autoops.host.containers.client import ContainerEngine
lazy from autoops.host.containers.connection import open_engine

_USAGE_TIMEOUT_S = 5 * MINUTE
_MAX_NAME_COUNT = 3
_MIN_NAMED_FRACTION = 0.1
_usage_lock = threading.Lock()
"""Docker 20.10 refuses a second request for the usage while it computes one."""


class SpaceCategory(FrozenStruct, frozen=True):
    name: str
    size_bytes: int
    detail: str = ""
    advice: str = ""


class EngineSpaceSearch:
    """Asks the engine in a thread, which starts at once. An engine's failure is no error."""

    def __init__(self, config: ContainersConfig, path: Path, *, is_directory: bool) -> None:
        self._config, self._path, self._is_directory = config, path, is_directory
        self._engine_name = ""
        self._categories: list[SpaceCategory] = []
        self._task = BackgroundTask(self._measure_categories)

    def get_cause(self, timeout_s: float, min_bytes: float) -> tuple[int, FindingCause]:
        """Return the total size and the cause, as known `timeout_s` after the start.

        The summary has the categories of at least `min_bytes`, and is empty if there are none.
        """
        if is_done := self._task.is_done(max_age_s=timeout_s):
            self._task.get_result()
        categories = sorted(self._categories, key=lambda category: -category.size_bytes)
        rows = [{"name": c.name, "bytes": c.size_bytes} for c in categories if c.size_bytes]
        large_categories = [c for c in categories if c.size_bytes >= max(min_bytes, 1)]
        amounts = ", ".join(
            f"{Size(c.size_bytes)} of {c.name}" + (f" ({c.detail})" if c.detail else "")
            for c in large_categories
        )
        return sum(category.size_bytes for category in categories), FindingCause(
            f"{self._engine_name} holds {amounts}" if amounts else "",
            {"container_storage": rows} if rows else {},
            " ".join(category.advice for category in large_categories),
            large_categories[0].name if large_categories else "",
            is_incomplete=not is_done,
        )

    def _measure_categories(self) -> None:
        with suppress(HostError, OSError):
            if not may_have_engine(self._config):
                return
            engine = open_engine(self._config)
            data_directory = storage.get_data_directory(engine)
            if not data_directory or not self._is_on_disk(data_directory):
                return
            self._engine_name = "Podman" if engine.is_podman else "Docker"
            self._categories.append(_measure_logs(engine, data_directory))
            with _usage_lock:
                usage = engine.get_json("/system/df", storage.EngineDiskUsage, _USAGE_TIMEOUT_S)
            self._categories += list(list_categories(usage, self._engine_name.lower()))

    def _is_on_disk(self, directory: str) -> bool:
        real_path, mount_table = Path(os.path.realpath(directory)), mounts.list_mounts()
        if self._is_directory:
            return real_path.is_relative_to(os.path.realpath(self._path))
        return len({mounts.find_mount(p, mount_table).device for p in (real_path, self._path)}) == 1


def _measure_logs(engine: ContainerEngine, data_directory: str) -> SpaceCategory:
    sizes, truncatable_files = {}, {}
    for summary in engine.list_containers():
        details = engine.inspect_container(summary.id)
        if details and (log_file := storage.find_log_file(details, data_directory)):
            with suppress(OSError):  # rotated or removed meanwhile
                paths = glob.glob(f"{glob.escape(log_file)}*")
                sizes[summary.name] = sum(map(os.path.getsize, paths))
                # The other formats are binary, and their drivers rotate them by default.
                if log_file == details.log_path and paths == [log_file]:
                    truncatable_files[summary.name] = log_file
    advice = "To bound a container's log, recreate it with a lower `max-size` log option."
    if sizes and (largest_file := truncatable_files.get(max(sizes, key=sizes.__getitem__))):
        advice = f"To empty the largest log: `truncate -s 0 {shlex.quote(largest_file)}`. {advice}"
    return _build_named_category("container logs", sizes, advice)


def list_categories(usage: storage.EngineDiskUsage, program: str) -> Iterator[SpaceCategory]:
    images = usage.images or ()
    unique_sizes = [image.size - max(image.shared_size, 0) for image in images]
    shared_bytes = max((image.shared_size for image in images), default=0)
    image_bytes = usage.layers_size or sum(unique_sizes) + max(shared_bytes, 0)
    unused_bytes = sum(
        size for image, size in zip(images, unique_sizes, strict=True) if not image.container_count
    )
    yield SpaceCategory(
        "images",
        image_bytes,
        f"at least {Size(unused_bytes)} unused" if unused_bytes else "",
        f"To delete the images that no container uses: `{program} image prune --all`.",
    )
    yield SpaceCategory(
        "build cache",
        sum(record.size for record in usage.build_cache or () if not record.is_shared),
        advice=f"To delete the build cache: `{program} builder prune --all`.",
    )
    yield _build_named_category(
        "files written in containers",
        {container.name: max(container.size_rw, 0) for container in usage.containers or ()},
        f"To list the files that a container has written: `{program} diff NAME`.",
    )
    yield _build_named_category(
        "volumes",
        {v.name: max(v.usage_data.size, 0) for v in usage.volumes or () if v.usage_data},
        "Volumes hold application data; if they must grow, enlarge the disk.",
    )


def _build_named_category(name: str, sizes: dict[str, int], advice: str) -> SpaceCategory:
    """Return the sum of `sizes`, with the names of its largest parts."""
    total_bytes = sum(sizes.values())
    largest_parts = sorted(sizes.items(), key=lambda part: -part[1])[:_MAX_NAME_COUNT]
    detail = ", ".join(
        f"{part_name}: {Size(size_bytes)}"
        for part_name, size_bytes in largest_parts
        if size_bytes >= _MIN_NAMED_FRACTION * largest_parts[0][1]
    )
    return SpaceCategory(name, total_bytes, detail, advice)
