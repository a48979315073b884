import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.config import Config
from autoops.host import mounts
from autoops.model import Status
from autoops.tools.health.read_only import evaluate_mounts
from autoops.tools.health.volumes import discover_volumes

native = pytest.importorskip("autoops.host.linux.mounts", exc_type=AssertionError)

MOUNTINFO = rb"""20 1 0:30 / / rw - overlay overlay rw
21 20 0:5 / /proc rw - proc proc rw
22 20 7:0 / /opt/app ro - squashfs /dev/loop0 ro
23 20 0:31 / /snap/scratch rw shared:1 master:2 - tmpfs  rw
24 20 8:1 /www /a rw - ext4 /dev/sda1 rw
25 20 8:1 / /mnt/my\040disk ro - ext4 /dev/sda1 rw
26 20 0:40 / /var/lib/docker/merged rw - overlay overlay rw
27 20 0:41 / /net rw - nfs4 server:/ rw
28 27 0:42 / /net/tmp rw - tmpfs tmpfs rw
29 20 0:43 / /old/buried rw - tmpfs tmpfs rw
30 20 0:44 / /old rw - tmpfs covered rw
31 30 0:45 / /old rw - tmpfs top rw
"""


def test_discover_volumes_returns_one_per_fillable_filesystem():
    volumes = discover_volumes(Config(), native.parse_mountinfo(MOUNTINFO), [])
    assert {volume.subject: volume.mount.source for volume in volumes} == {
        "/": "overlay",
        "/snap/scratch": "",
        "/mnt/my disk": "/dev/sda1",
        "/net": "server:/",
        "/net/tmp": "tmpfs",
        "/old": "top",
    }


@pytest.mark.parametrize(
    ("filesystem_type", "is_generated"),
    [
        *(
            (filesystem_type, True)
            for filesystem_type in (b"proc", b"devtmpfs", b"rpc_pipefs", b"fuse.lxcfs")
        ),
        *(
            (filesystem_type, False)
            for filesystem_type in (b"ext4", b"tmpfs", b"ramfs", b"autofs", b"squashfs")
        ),
    ],
)
def test_only_pseudo_filesystems_are_marked_generated(filesystem_type, is_generated):
    [mount] = native.parse_mountinfo(b"20 1 0:9 / /d rw - %b none rw" % filesystem_type)
    assert mount.is_pseudo_filesystem is is_generated


def test_mounts_under_network_filesystem_may_hang():
    assert [str(m.path) for m in native.parse_mountinfo(MOUNTINFO) if m.may_hang] == [
        "/net",
        "/net/tmp",
    ]


@given(st.binary(min_size=1, max_size=20).filter(lambda b: not set(b) & set(b"\0/.")))
def test_mountinfo_parser_round_trips_escaped_paths(name):
    escaped = b"".join(b"\\%03o" % c if c in b" \t\n\\" else bytes([c]) for c in name)
    [mount] = native.parse_mountinfo(b"20 1 8:1 / /%b rw - ext4 /dev/sda1 rw\n" % escaped)
    assert os.fsencode(mount.path) == b"/" + name


@pytest.mark.parametrize(
    ("history", "is_alert_expected"),
    [
        (["rw rw", "ro ro"], True),
        (["rw ro"], True),
        (["rw rw,emergency_ro"], True),
        (["rw rw", "ro rw"], False),
        (["ro ro", "ro ro"], False),
        (["rw rw", "ro ro", "rw rw"], False),
    ],
)
def test_read_only_finding_requires_transition_from_writable(instance, history, is_alert_expected):
    for flags in history:
        [mount] = native.parse_mountinfo(
            b"20 1 8:1 / /d %b - ext4 /dev/sda1 %b" % (*flags.encode().split(),)
        )
        findings = evaluate_mounts(instance.open_context(""), {"/d": mount})
    assert [(f.kind, f.severity) for f in findings] == [
        ("read_only", Status.CRITICAL)
    ] * is_alert_expected


def test_usage_matches_df(tmp_path):
    columns = subprocess.check_output(["df", "--output=pcent,target", tmp_path], text=True).split()
    assert mounts.get_usage(tmp_path).percent == pytest.approx(int(columns[-2][:-1]) - 0.5, abs=1)
    assert mounts.get_mount_point(tmp_path / "not" / "yet") == Path(columns[-1])


@pytest.mark.parametrize("inodes", [(0, 0), (1000, 1_000_000), (57, -1)])
def test_usage_excludes_reserved_blocks_and_invalid_inode_counts(monkeypatch, inodes):
    statvfs_result = os.statvfs_result((4096, 4096, 100, 5, 0, *inodes, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: statvfs_result)
    usage = mounts.get_usage(Path("/"))
    assert (usage.percent, usage.total_inodes, usage.inode_percent) == (100, 0, 0)


def test_mount_lookup_resolves_symlinks_and_terminates_on_loop(tmp_path):
    (tmp_path / "link").symlink_to("/proc/self")
    (tmp_path / "loop").symlink_to("loop")
    assert mounts.get_mount_point(tmp_path / "link" / "status") == Path("/proc")
    assert mounts.get_mount_point(tmp_path / "loop") == mounts.get_mount_point(tmp_path)
