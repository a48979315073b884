"""The description of a dump, which is stored with its version."""

from collections.abc import Iterable, Iterator

from autoops.config.databases import DatabaseEngine
from autoops.model import FrozenStruct
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.tar_header import TarMember

DUMP_DIRECTORY = "databases"


class DumpRecord(FrozenStruct, frozen=True):
    path: str
    """The archive name, such as `databases/shop.dump`."""
    engine: DatabaseEngine
    server: str
    server_version: str
    database: str
    """Empty for the dump of a server's roles or users."""
    size_bytes: int = 0
    digest: str = ""
    has_rows: bool = False

    @property
    def url(self) -> str:
        return f"{self.server}/{self.database}"

    @property
    def subject(self) -> str:
        return self.url if self.database else f"the users of {self.url}"


def build_dump_member(path: str, size_bytes: int, created_at: float) -> TarMember:
    return TarMember(path, tar_header.FILE, 0o600, 0, 0, int(created_at) * 10**9, size_bytes)


def build_directory_members(paths: Iterable[str], created_at: float) -> Iterator[TarMember]:
    """Yield the private parent directory of each of `paths`, once."""
    for directory in dict.fromkeys(path.rpartition("/")[0] for path in paths):
        yield TarMember(directory, tar_header.DIRECTORY, 0o700, 0, 0, int(created_at) * 10**9)
