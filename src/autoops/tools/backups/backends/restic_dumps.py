"""Database dumps in a restic repository.

restic cannot save a stream and files in one snapshot, so each dump is a snapshot of its own. The
dumps of a version and its main snapshot share a *dump set* tag. A dump is an orphan if no main
snapshot has its tag, as after a failed or killed run.
"""

import errno
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from blake3 import blake3

from autoops.errors import HostError
from autoops.tools.backups.archive.sparse import MemberContent
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.backends.base import BackupVersion
from autoops.tools.backups.backends.restic_client import ResticClient, parse_messages
from autoops.tools.backups.checksums import ChecksumError
from autoops.tools.backups.dumps.client import DumpStream
from autoops.tools.backups.dumps.records import (
    DumpRecord,
    build_directory_members,
    build_dump_member,
)

DUMP_SET_TAG_PREFIX = "autoops-dump-set:"


class ResticDumps:
    def __init__(self, client: ResticClient, job_name: str) -> None:
        self._client, self._job_tag = client, f"autoops-dump:{job_name}"
        self.added_bytes = 0

    def write_dump(self, tags: list[str], path: str, start_dump: Callable[[], DumpStream]) -> None:
        result = self._client.run(
            *("backup", "--json", "--quiet", "--host", platform.node()),
            *("--stdin", f"--stdin-filename={_get_file_name(path)}"),
            *(f"--tag={tag}" for tag in (self._job_tag, *tags)),
            start_input=start_dump,
        )
        messages = parse_messages(result.stdout.encode().split(b"\n"))
        self.added_bytes += sum(message.get("data_added", 0) for message in messages)

    def list_orphan_ids(self, origin_tag: str, versions: list[BackupVersion]) -> list[str]:
        """Return the dump snapshots with `origin_tag` that belong to none of `versions`."""
        used_tags = {DUMP_SET_TAG_PREFIX + version.dump_set for version in versions}
        snapshots = self._client.list_snapshots(self._job_tag, origin_tag)
        return [snapshot["id"] for snapshot in snapshots if used_tags.isdisjoint(snapshot["tags"])]

    def list_snapshot_ids(
        self, dump_set_tags: list[str], excluded: Sequence[DumpRecord] = ()
    ) -> list[str]:
        """Return the dump snapshots that have one of `dump_set_tags`, apart from `excluded`."""
        excluded_names = {_get_file_name(record.path) for record in excluded}
        return [
            snapshot["id"]
            for snapshot in (self._client.list_snapshots(self._job_tag) if dump_set_tags else ())
            if any(tag in dump_set_tags for tag in snapshot["tags"])
            and PurePath(snapshot["paths"][0]).name not in excluded_names
        ]

    def read_members(
        self, version: BackupVersion, records: list[DumpRecord]
    ) -> Iterator[tuple[TarMember, MemberContent]]:
        """Yield `records` with their directories. restic starts only if the content is read."""
        if not records:
            return
        snapshots = self._client.list_snapshots(
            self._job_tag, DUMP_SET_TAG_PREFIX + version.dump_set
        )
        for directory in build_directory_members((r.path for r in records), version.created_at):
            yield directory, iter(())
            for record in records:
                if record.path.rpartition("/")[0] == directory.path:
                    member = build_dump_member(record.path, record.size_bytes, version.created_at)
                    yield member, self._read_content(snapshots, record)

    def _read_content(self, snapshots: list[dict[str, Any]], record: DumpRecord) -> MemberContent:
        name, hasher = _get_file_name(record.path), blake3()
        snapshot_ids = [s["id"] for s in snapshots if PurePath(s["paths"][0]).name == name]
        if not snapshot_ids:
            raise ChecksumError(f"the restic snapshot of {record.path} is missing")
        try:
            for chunk in self._client.dump(snapshot_ids[-1], name):
                hasher.update(chunk)
                yield chunk
        except HostError as error:
            raise OSError(errno.EIO, str(error), record.path) from None
        if hasher.hexdigest() != record.digest:
            raise ChecksumError(f"{record.path} does not match its hash")


def _get_file_name(path: str) -> str:
    """Return a name without a directory, which some versions of restic reject for stdin."""
    return path.partition("/")[2].replace("/", "+")
