import io
import os
import shutil
import subprocess
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.checksums import CorruptBackupError
from tests.support.platforms import IS_WINDOWS

arbitrary_names = (
    st.text(min_size=1, max_size=60) if IS_WINDOWS else st.binary(min_size=1, max_size=130)
)
names = st.one_of(arbitrary_names, st.text("abc", min_size=85, max_size=105))
names = names.map(lambda name: os.fsdecode(name).replace("\0", "0").replace("/", "_"))
owner_ids = st.integers(0, 2**32 - 2)
members = st.builds(
    tar_header.TarMember,
    path=st.lists(names, min_size=1, max_size=3).map("/".join),
    type=st.just(tar_header.SYMLINK),
    mode=st.integers(0, 0o7777),
    uid=owner_ids,
    gid=owner_ids,
    mtime_ns=st.integers(-(2**62), 2**64),
    size=st.just(0),
    target=names,
    attributes=st.dictionaries(st.text("a.=%3D25é", min_size=1), st.binary(), max_size=2).map(
        lambda xattrs: tuple(xattrs.items())
    ),
)


def parse_header(data):
    return tar_header.read_header(io.BytesIO(data + tar_header.END_OF_ARCHIVE).read)


@given(members)
def test_encoded_header_round_trips_and_matches_tarfile(member):
    assert parse_header(tar_header.encode_header(member)) == member
    with tarfile.open(
        fileobj=io.BytesIO(tar_header.encode_header(member) + tar_header.END_OF_ARCHIVE)
    ) as archive:
        tar_info = archive.next()
    assert (tar_info.name, tar_info.linkname) == (member.path, member.target)
    assert (tar_info.mode, tar_info.uid, tar_info.gid) == (member.mode, member.uid, member.gid)
    assert tar_info.mtime == pytest.approx(member.mtime_ns / 1e9)


@given(members, st.integers(0, 2**45))
def test_read_header_parses_tarfile_output_of_any_size(member, size):
    tar_info = tarfile.TarInfo(member.path)
    tar_info.size, tar_info.uid, tar_info.mtime = size, member.uid, member.mtime_ns // 10**9
    parsed_member = parse_header(tar_info.tobuf())
    assert parsed_member.path == member.path
    assert parsed_member.size == size
    assert parsed_member.uid == member.uid
    assert parsed_member.mtime_ns == tar_info.mtime * 10**9
    assert parse_header(tar_header.encode_header(parsed_member)) == parsed_member


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@settings(max_examples=15)
@given(st.lists(members, min_size=1, max_size=8))
def test_gnu_tar_lists_same_names(member_list):
    tar_result = subprocess.run(
        ["tar", "-tP", "--quoting-style=literal"],
        input=b"".join(map(tar_header.encode_header, member_list)) + tar_header.END_OF_ARCHIVE,
        capture_output=True,
        check=True,
    )
    assert tar_result.stdout == b"".join(os.fsencode(member.path) + b"\n" for member in member_list)


@given(members, st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=30))
def test_mutated_header_parses_or_raises_corrupt_backup_error(member, mutations):
    data = bytearray(tar_header.encode_header(member))
    for offset, value in mutations:
        data[offset % len(data)] = value
    with suppress(CorruptBackupError):
        assert (parsed_member := parse_header(bytes(data))) is None or parsed_member.size >= 0
