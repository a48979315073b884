"""POSIX tar headers, for files, directories and links.

`tarfile` spends 30 to 45 µs on a header, which is more than reading, hashing and compressing a
typical file take together. This is the part of the format that our own archives use.
"""

import os
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from autoops.host.types.trees import ExtendedAttributes
from autoops.tools.backups.checksums import CorruptBackupError

BLOCK_BYTES = 512
END_OF_ARCHIVE = bytes(2 * BLOCK_BYTES)
FILE, HARD_LINK, SYMLINK, DIRECTORY = b"0", b"1", b"2", b"5"

_PAX_HEADER_TYPE = b"x"
_XATTR_PREFIX = b"SCHILY.xattr."
_MAX_PAX_HEADER_BYTES = 4_000_000
_NS_PER_SECOND = 10**9
# Name; mode, owner, group, size and time; checksum; type; link target; magic and version;
# user and group name.
_HEADER_STRUCT = struct.Struct("100s48s8sc100s8s64s183x")
_OWNER_NAMES_STRUCT = struct.Struct("32s32s")
_SPARSE_NAME = b"GNUSparseFile.0/data"
"""The name under which a tar without GNU sparse format 1.0 extracts a sparse member."""
_MAGIC = b"ustar\x0000"
_CHECKSUM_BASE = sum(_MAGIC + b" " * 8)

type Extent = tuple[int, int]
"""The offset and length of a range of data in a sparse file."""


class TarMember(Struct, frozen=True, gc=False):
    path: str
    """Relative, with `/` between names."""
    type: bytes
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int = 0
    target: str = ""
    attributes: ExtendedAttributes = ()
    user: str = ""
    group: str = ""
    sparse: bool = False
    """The content may contain holes. `size` includes them."""


def build_padding(size: int) -> bytes:
    return bytes(-size % BLOCK_BYTES)


def encode_header(
    member: TarMember, extents: Sequence[Extent] | None = None, *, has_pax_size: bool = False
) -> bytes:
    """Return the header block, preceded by a pax header for the values that do not fit in it.

    With `extents`, the sparse map follows the block, and the caller writes only those ranges.
    With `has_pax_size`, the length of the result does not depend on `member.size`.
    """
    name, target = os.fsencode(member.path), os.fsencode(member.target)
    uid, gid, size, sparse_map = member.uid, member.gid, member.size, b""
    seconds, fraction = divmod(member.mtime_ns, _NS_PER_SECOND)
    owner_names, pax_records = _encode_owner(member.user, member.group)
    if extents is not None:
        pax_records += (
            _encode_pax_record(b"GNU.sparse.major", b"1")
            + _encode_pax_record(b"GNU.sparse.minor", b"0")
            + _encode_pax_record(b"GNU.sparse.name", name)
            + _encode_pax_record(b"GNU.sparse.realsize", b"%d" % size)
        )
        sparse_map = _encode_sparse_map(extents, size)
        name, size = _SPARSE_NAME, len(sparse_map) + sum(length for _, length in extents)
    if len(name) > 100 or not name.isascii():
        pax_records += _encode_pax_record(b"path", name)
    if len(target) > 100 or not target.isascii():
        pax_records += _encode_pax_record(b"linkpath", target)
    if not pax_records.isascii() and not _is_utf8(pax_records):
        pax_records = _encode_pax_record(b"hdrcharset", b"BINARY") + pax_records
    if has_pax_size:
        pax_records += _encode_pax_record(b"size", b"%019d" % size)
        size %= 8**11
    if uid >= 8**7 or gid >= 8**7 or size >= 8**11:
        pax_records += b"".join(
            _encode_pax_record(key, b"%d" % value)
            for key, value in ((b"uid", uid), (b"gid", gid), (b"size", size))
        )
        uid, gid, size = uid % 8**7, gid % 8**7, size % 8**11
    if fraction or not 0 <= seconds < 8**11:
        sign = b"-" if seconds < 0 else b""
        pax_records += _encode_pax_record(
            b"mtime", sign + b"%d.%09d" % divmod(abs(member.mtime_ns), _NS_PER_SECOND)
        )
        seconds %= 8**11
    for key, value in member.attributes:
        escaped_key = os.fsencode(key).replace(b"%", b"%25").replace(b"=", b"%3D")  # as in GNU tar
        pax_records += _encode_pax_record(_XATTR_PREFIX + escaped_key, value)
    numeric_fields = member.mode, uid, gid, size, seconds
    block = _encode_block(name[:100], numeric_fields, member.type, target[:100], owner_names)
    if not pax_records:
        return block
    pax_block = _encode_block(
        b"PaxHeader", (0, 0, 0, len(pax_records), 0), _PAX_HEADER_TYPE, b"", b""
    )
    return b"".join((pax_block, pax_records, build_padding(len(pax_records)), block, sparse_map))


def read_header(read: Callable[[int], bytes]) -> TarMember | None:
    """Return the next member, or None at the end. `read(size)` must return exactly `size` bytes."""
    pax_records: dict[bytes, bytes] = {}
    try:
        while (block := read(BLOCK_BYTES))[257:265] == _MAGIC:
            size, member_type = int(block[124:135], 8), block[156:157]
            if not 0 <= (size := int(pax_records.get(b"size", size))) < 2**63:
                break
            if member_type != _PAX_HEADER_TYPE:
                return _parse_member(block, member_type, size, pax_records)
            if size > _MAX_PAX_HEADER_BYTES:
                break
            pax_records = _parse_pax_records(read(size + -size % BLOCK_BYTES)[:size])
        if not any(block):
            return None
    except ValueError:
        pass
    raise CorruptBackupError("the archive has an invalid tar header")


def read_sparse_map(read: Callable[[int], bytes], size: int) -> list[Extent]:
    """Read the map that follows the header of a sparse member of `size` bytes."""
    numbers: list[int] = []
    pending = b""
    while not numbers or len(numbers) <= 2 * numbers[0]:
        *lines, pending = (pending + read(BLOCK_BYTES)).split(b"\n")
        if not lines or not all(line.isdigit() for line in lines):
            raise CorruptBackupError("a sparse map holds a line that is not a number")
        numbers += map(int, lines)
    extents, position = list(zip(numbers[1::2], numbers[2::2], strict=False)), 0
    for offset, length in extents:
        if not position <= offset <= size - length:
            raise CorruptBackupError(
                f"a sparse map holds offset {offset} for a file of {size} bytes"
            )
        position = offset + length
    return extents


def _encode_sparse_map(extents: Sequence[Extent], size: int) -> bytes:
    """Encode `extents` and a last, empty extent, from which GNU tar takes the size of the file."""
    lines = b"".join(b"%d\n%d\n" % extent for extent in (*extents, (size, 0)))
    sparse_map = b"%d\n%s" % (len(extents) + 1, lines)
    return sparse_map + build_padding(len(sparse_map))


@lru_cache
def _encode_owner(user: str, group: str) -> tuple[bytes, bytes]:
    """Return the two name fields of the block, and pax records for names that do not fit."""
    fields, records = [], b""
    for key, name in ((b"uname", os.fsencode(user)), (b"gname", os.fsencode(group))):
        fits = len(name) < 32 and name.isascii()
        fields.append(name if fits else b"")
        records += b"" if fits else _encode_pax_record(key, name)
    return _OWNER_NAMES_STRUCT.pack(*fields), records


@lru_cache
def _decode_owner(fields: bytes, user: bytes | None, group: bytes | None) -> tuple[str, str]:
    user, group = user or fields[:32].rstrip(b"\0"), group or fields[32:].rstrip(b"\0")
    return _decode_name(user), _decode_name(group)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _encode_block(
    name: bytes, numeric_fields: tuple[int, ...], member_type: bytes, target: bytes, owner: bytes
) -> bytes:
    octal_fields = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % numeric_fields
    # For so few bytes, the low half of Adler-32 is their sum. It is ten times faster than `sum`.
    byte_sum = zlib.adler32(name + octal_fields + member_type + target + owner, 0) & 0xFFFF
    return _HEADER_STRUCT.pack(
        name,
        octal_fields,
        b"%06o\0 " % (byte_sum + _CHECKSUM_BASE),
        member_type,
        target,
        _MAGIC,
        owner,
    )


def _encode_pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    length = len(body) + len(str(len(body) + len(str(len(body)))))  # includes its own digits
    return b"%d%s" % (length, body)


def _parse_pax_records(data: bytes) -> dict[bytes, bytes]:
    records, start = {}, 0
    while start < len(data):
        space_index = data.index(b" ", start)
        end = start + int(data[start:space_index])
        if end <= space_index:
            raise ValueError(data)
        key, _, value = data[space_index + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def _parse_member(
    block: bytes, member_type: bytes, size: int, pax_records: dict[bytes, bytes]
) -> TarMember:
    if mtime := pax_records.get(b"mtime"):
        seconds, _, fraction = mtime.partition(b".")
        mtime_ns = int(seconds + fraction[:9].ljust(9, b"0"))
    else:
        mtime_ns = int(block[136:147], 8) * _NS_PER_SECOND
    uid = int(pax_records.get(b"uid") or int(block[108:115], 8))
    gid = int(pax_records.get(b"gid") or int(block[116:123], 8))
    if not (0 <= uid < 2**32 and 0 <= gid < 2**32 and abs(mtime_ns) < 2**63 * _NS_PER_SECOND):
        raise ValueError(block)
    if sparse_name := pax_records.get(b"GNU.sparse.name"):
        size = int(pax_records.get(b"GNU.sparse.realsize", b""))
        if not 0 <= size < 2**63:
            raise ValueError(size)
    user, group = _decode_owner(
        block[265:329], pax_records.get(b"uname"), pax_records.get(b"gname")
    )
    path = sparse_name or pax_records.get(b"path") or block[:100].rstrip(b"\0")
    return TarMember(
        _decode_name(path).removesuffix("/"),
        member_type,
        int(block[100:107], 8) & 0o7777,
        uid,
        gid,
        mtime_ns,
        size,
        _decode_name(pax_records.get(b"linkpath") or block[157:257].rstrip(b"\0")),
        tuple([_parse_xattr(k, v) for k, v in pax_records.items() if k.startswith(_XATTR_PREFIX)]),
        user,
        group,
        bool(sparse_name),
    )


def _parse_xattr(key: bytes, value: bytes) -> tuple[str, bytes]:
    name = key.removeprefix(_XATTR_PREFIX).replace(b"%3D", b"=").replace(b"%25", b"%")
    if b"\0" in name:
        raise ValueError(key)
    return _decode_name(name), value


def _decode_name(raw_name: bytes) -> str:
    try:
        return os.fsdecode(raw_name)
    except UnicodeDecodeError:  # only on Windows
        raise CorruptBackupError(
            f"the name {raw_name!r} is not Unicode; restore it on Linux"
        ) from None
