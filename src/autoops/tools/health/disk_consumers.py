"""Finds what fills a disk: directories, a file being written, or deleted files still open."""

import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from autoops.codec import to_builtins
from autoops.config.containers import ContainersConfig
from autoops.host import mounts, processes
from autoops.host.container_storage import find_engine_data_directory
from autoops.host.processes import OpenFile
from autoops.model import Evidence, FrozenStruct
from autoops.tools.disks.directory_sizes import TreeSize, measure_tree
from autoops.tools.health.cause_analysis import FindingCause
from autoops.tools.health.engine_consumers import EngineSpaceSearch
from autoops.units import Size, format_count

_MAX_FILE_COUNT = 10
# An open file below this fraction of the used space is no reason to restart or trim anything.
_MIN_EVIDENCE_FRACTION = 0.02
_MIN_SUMMARY_FRACTION = 0.1
_ENGINE_ADVICE = (
    "A container engine manages this directory, so do not delete its files."
    " `docker system df` or `podman system df` shows what it holds."
)


class OpenFileEvidence(FrozenStruct, frozen=True):
    path: str
    size_bytes: int = msgspec.field(name="bytes")
    pid: int
    process_name: str = msgspec.field(name="name")


class SpaceEvidence(FrozenStruct, frozen=True):
    """The evidence of a `disk_full` finding that the playbook selects its plans from."""

    deleted_files: list[OpenFileEvidence] = msgspec.field(default=[], name="deleted_open")
    written_files: list[OpenFileEvidence] = msgspec.field(default=[], name="open_files")


def find_inode_consumers(
    path: Path, usage: mounts.FilesystemUsage, timeout_s: float
) -> FindingCause:
    tree = measure_tree(
        path, timeout_s=timeout_s, by_file_count=True, expected_total=usage.used_inodes
    )
    return replace(
        _build_directory_cause(tree, format_count(tree.largest[0].files, "file"))
        if tree.largest
        else FindingCause(),
        evidence=_build_directory_evidence(tree),
        is_incomplete=bool(tree.incomplete_reason),
    )


def find_space_consumers(
    path: Path,
    usage: mounts.FilesystemUsage,
    timeout_s: float,
    containers_config: ContainersConfig,
    *,
    is_directory: bool,
) -> FindingCause:
    engine_search = EngineSpaceSearch(containers_config, path, is_directory=is_directory)
    deleted_files, written_files = _list_large_open_files(path, usage, timeout_s, is_directory)
    tree = measure_tree(path, timeout_s=timeout_s, expected_total=usage.used_bytes)
    engine_bytes, engine_cause = engine_search.get_cause(
        timeout_s, min_bytes=_MIN_EVIDENCE_FRACTION * usage.used_bytes
    )

    def is_unexplained(item_path: str, size_bytes: int) -> bool:
        is_engine_large = engine_cause.summary and engine_bytes >= size_bytes / 2
        return not (is_engine_large and _is_engine_path(item_path))

    other_files = [file for file in written_files if is_unexplained(file.path, file.size_bytes)]
    other_directories = (item for item in tree.largest if is_unexplained(item.path, item.bytes))
    other_tree = replace(tree, largest=tuple(other_directories))
    candidates = sorted(
        filter(
            None,
            (
                _find_deleted_file_cause(deleted_files),
                _find_writer_cause(other_files, other_tree) or _find_directory_cause(other_tree),
                (engine_bytes, engine_cause) if engine_cause.summary else None,
            ),
        ),
        key=lambda candidate: -candidate[0],
    )
    main_causes = [
        cause
        for size_bytes, cause in candidates
        if size_bytes >= _MIN_SUMMARY_FRACTION * usage.used_bytes
    ]
    main_causes = main_causes or [cause for _, cause in candidates[:1]] or [FindingCause()]
    return FindingCause(
        ", and ".join(cause.summary for cause in main_causes),
        engine_cause.evidence
        | _build_directory_evidence(tree)
        | to_builtins(
            SpaceEvidence(_build_file_evidence(deleted_files), _build_file_evidence(written_files))
        ),
        main_causes[0].advice,
        " ".join(sorted(cause.fingerprint for cause in main_causes)),
        bool(tree.incomplete_reason) or engine_cause.is_incomplete,
    )


def _is_engine_path(path: str) -> bool:
    return find_engine_data_directory(Path(path)) is not None


def _list_large_open_files(
    path: Path, usage: mounts.FilesystemUsage, timeout_s: float, is_directory: bool
) -> tuple[list[OpenFile], list[OpenFile]]:
    """Return the deleted files and the files being written, each sorted largest first."""
    real_path = os.path.realpath(path)
    files: dict[tuple[int, int], OpenFile] = {}
    for file in processes.list_open_files(
        mounts.find_mount(path, mounts.list_mounts()), timeout_s=timeout_s
    ):
        is_in_scope = not is_directory or Path(file.path).is_relative_to(real_path)
        if is_in_scope and file.size_bytes and (file.is_deleted or file.is_writing):
            # Child processes inherit open files, and a reader is rarely the cause. Prefer a writer,
            # then any process but init, then the lowest pid.
            existing = files.get(key := (file.device, file.inode), file)
            files[key] = min(file, existing, key=lambda f: (not f.is_writing, f.pid == 1, f.pid))
    sorted_files = sorted(files.values(), key=lambda file: -file.size_bytes)
    min_bytes = _MIN_EVIDENCE_FRACTION * usage.used_bytes
    deleted_bytes_by_pid = _sum_deleted_bytes_by_pid(sorted_files)
    return (
        [
            file
            for file in sorted_files
            if file.is_deleted and deleted_bytes_by_pid[file.pid] >= min_bytes
        ],
        [file for file in sorted_files if not file.is_deleted and file.size_bytes >= min_bytes],
    )


def _sum_deleted_bytes_by_pid(files: list[OpenFile]) -> Counter[int]:
    deleted_bytes_by_pid: Counter[int] = Counter()
    for file in files:
        deleted_bytes_by_pid[file.pid] += file.size_bytes * file.is_deleted
    return deleted_bytes_by_pid


def _find_deleted_file_cause(deleted_files: list[OpenFile]) -> tuple[int, FindingCause] | None:
    if not deleted_files:
        return None
    [(pid, size_bytes)] = _sum_deleted_bytes_by_pid(deleted_files).most_common(1)
    first_file, *other_files = (file for file in deleted_files if file.pid == pid)
    overflow_suffix = f" and {len(other_files):,} more" if other_files else ""
    return size_bytes, FindingCause(
        f"{first_file.process_name} (pid {pid}) holds {Size(size_bytes)}"
        f" in the deleted file {first_file.path}{overflow_suffix}",
        advice=f"Restart {first_file.process_name}, or make it reopen its files,"
        " to free the space.",
        fingerprint=f"deleted:{first_file.process_name}",
    )


def _find_writer_cause(
    written_files: list[OpenFile], tree: TreeSize
) -> tuple[int, FindingCause] | None:
    """Return the largest written file, if it is at least half the size of the top directory."""
    if not written_files or (
        tree.largest and written_files[0].size_bytes < tree.largest[0].bytes / 2
    ):
        return None
    file = written_files[0]
    return file.size_bytes, FindingCause(
        f"{file.process_name} (pid {file.pid}) is writing {file.path}, now {Size(file.size_bytes)}",
        advice=f"Find out why {file.process_name} writes so much."
        " Deleting an open file frees no space.",
        fingerprint=file.path,
    )


def _find_directory_cause(tree: TreeSize) -> tuple[int, FindingCause] | None:
    if not tree.largest:
        return None
    return tree.largest[0].bytes, _build_directory_cause(tree, str(Size(tree.largest[0].bytes)))


def _build_directory_cause(tree: TreeSize, amount: str) -> FindingCause:
    path = tree.largest[0].path
    advice = f"Delete unneeded files in {path}, or add a [[cleanup]] rule for it."
    return FindingCause(
        f"{path} holds {'at least ' if tree.incomplete_reason else ''}{amount}",
        advice=_ENGINE_ADVICE if _is_engine_path(path) else advice,
        fingerprint=path,
    )


def _build_directory_evidence(tree: TreeSize) -> Evidence:
    incomplete_evidence = {"not_counted": tree.incomplete_reason} if tree.incomplete_reason else {}
    return {"folders": to_builtins(list(tree.largest)), **incomplete_evidence}


def _build_file_evidence(files: list[OpenFile]) -> list[OpenFileEvidence]:
    return [
        OpenFileEvidence(file.path, file.size_bytes, file.pid, file.process_name)
        for file in files[:_MAX_FILE_COUNT]
    ]
