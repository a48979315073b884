"""Property tests: the parsers handle any content that the kernel can put in /proc and /sys."""

import os
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops.host.linux import listeners, mounts, network, procfs
from autoops.host.linux.kernel_files import KernelFile
from autoops.host.linux.resources import ResourceReader
from autoops.host.types.network import ListeningSocket
from tests.support.polling import wait_until

COUNTERS = st.integers(0, 2**64 - 1)
EDGE_CASE_BYTES = [
    b" ",
    b"(",
    b")",
    b") S 1",
    b":",
    b"-",
    b"\\040",
    b"\r",
    b"\x0b",
    b"\xc2\x85",
    b"\xff",
]
NAME_PARTS = st.sampled_from([b"a", *EDGE_CASE_BYTES])
SINGLE_LINE_NAMES = st.lists(NAME_PARTS, min_size=1, max_size=4).map(b"".join)
MULTILINE_NAMES = st.lists(SINGLE_LINE_NAMES, min_size=1, max_size=2).map(b"\n".join)


@contextmanager
def open_fake_kernel_reader(files):
    with tempfile.TemporaryDirectory() as root:
        for name, data in files.items():
            (path := Path(root, os.fsdecode(name))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        with closing(ResourceReader(Path(root))) as resources:
            yield resources


def build_meminfo(**kilobytes):
    keys = dict.fromkeys(("MemTotal", "MemAvailable", "SwapTotal", "SwapFree", "SwapCached"), 0)
    rows = sorted((keys | kilobytes | {"Cached": 7, "Zswap": 9}).items())
    return "".join(f"{key + ':':16}{value:8} kB\n" for key, value in rows).encode()


@given(MULTILINE_NAMES.map(lambda name: name[:15]))
def test_read_stat_parses_any_thread_name(name):
    def rename_thread():
        thread_id = threading.get_native_id()
        before = procfs.read_stat(thread_id)
        Path(f"/proc/self/task/{thread_id}/comm").write_bytes(name)
        return before, procfs.read_stat(thread_id)

    with ThreadPoolExecutor(1) as pool:
        before, after = pool.submit(rename_thread).result()
    assert (after.name, after.state, after.start_ticks) == (name, b"R", before.start_ticks)


@given(st.sampled_from([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]), st.booleans(), MULTILINE_NAMES)
def test_read_fdinfo_returns_open_flags(access, is_append, name):
    flags = access | os.O_APPEND * is_append
    with tempfile.TemporaryDirectory() as directory:
        descriptor = os.open(os.path.join(directory, os.fsdecode(name)), flags | os.O_CREAT)
        fdinfo = procfs.read_fdinfo(os.getpid(), str(descriptor))
        os.close(descriptor)
    assert fdinfo.flags & (os.O_ACCMODE | os.O_APPEND) == flags


@given(st.lists(st.sampled_from([0, 1, 4096, 16383, 16384, 16385, 40000]), min_size=1, max_size=3))
def test_kernel_file_rereads_full_content(sizes):
    with tempfile.NamedTemporaryFile() as file, closing(KernelFile(file.name)) as kernel_file:
        for size in sizes:
            Path(file.name).write_bytes(data := os.urandom(size))
            assert (kernel_file.read(), kernel_file.read_head(100)) == (data, data[:100])


@given(st.lists(COUNTERS, min_size=10, max_size=10))
def test_read_cpu_times_parses_64_bit_counters(ticks):
    line = " ".join(map(str, ticks)).encode()
    with open_fake_kernel_reader({"proc/stat": b"cpu  %b\ncpu0 %b\n" % (line, line)}) as resources:
        times = resources.read_cpu_times()
    assert times.total_s == sum(ticks[:8]) / procfs.TICKS_PER_S
    assert times.busy_s == sum(ticks[:3] + ticks[5:8]) / procfs.TICKS_PER_S


@given(*[st.integers(0, 2**40)] * 5)
def test_used_memory_and_swap_are_within_totals(total, available, swap, free, cached):
    table = build_meminfo(
        MemTotal=total, MemAvailable=available, SwapTotal=swap, SwapFree=free, SwapCached=cached
    )
    with open_fake_kernel_reader({"proc/meminfo": table}) as resources:
        memory, swap_usage = resources.read_memory_and_swap()
    assert (memory.total_bytes, swap_usage.total_bytes) == (1024 * total, 1024 * swap)
    assert memory.used_bytes == 1024 * max(0, total - available)
    assert swap_usage.used_bytes == 1024 * max(0, swap - free - cached)


@given(
    st.lists(st.tuples(SINGLE_LINE_NAMES, st.none() | st.integers(10, 99)), min_size=1, max_size=4)
)
def test_memory_limit_is_minimum_for_any_cgroup_names(groups):
    files, group = {"proc/meminfo": build_meminfo(MemTotal=1)}, b""
    for name, limit in groups:
        group += b"/" + name
        directory = b"sys/fs/cgroup" + group
        files[directory + b"/memory.max"] = b"%d\n" % limit if limit else b"max\n"
        files[directory + b"/memory.current"] = b"9\n"
        files[directory + b"/memory.stat"] = b"inactive_file 1\nactive_file 2\n"
    with open_fake_kernel_reader(
        files | {"proc/self/cgroup": b"1:name=systemd:/\n0::%b\n" % group}
    ) as resources:
        memory, _ = resources.read_memory_and_swap()
    limit = min(filter(None, (limit for _, limit in groups)), default=None)
    assert (memory.used_bytes, memory.total_bytes) == ((6, limit) if limit else (1024, 1024))


@pytest.mark.parametrize("cgroup_path", ["", "..", "../other"])
def test_memory_limit_applies_only_inside_cgroup_namespace(cgroup_path):
    files = {
        "proc/meminfo": build_meminfo(MemTotal=1),
        "proc/self/cgroup": f"0::/{cgroup_path}\n".encode(),
    }
    for name, data in {"max": b"10", "current": b"9", "stat": b""}.items():
        files[f"sys/fs/cgroup/memory.{name}"] = data
    with open_fake_kernel_reader(files) as resources:
        assert resources.read_memory_and_swap()[0].total_bytes == (1024 if cgroup_path else 10)


def escape_mount_field(field):
    return b"".join(b"\\%03o" % c if c in b" \t\n\\" else bytes([c]) for c in field)


@given(
    st.lists(st.lists(st.sampled_from("ab"), max_size=3), max_size=8),
    MULTILINE_NAMES | st.just(b""),
    st.sampled_from([b"", b" shared:1", b" shared:1 master:2 unbindable"]),
)
def test_parse_mounts_omits_shadowed_mounts(mount_paths, source, optional_fields):
    reachable, table = {Path("/"): 1}, [b"1 1 0:1 / / rw - ext4 %b rw" % escape_mount_field(source)]
    for mount_id, path in enumerate((Path("/", *names) for names in mount_paths), start=2):
        parent = next(
            reachable[ancestor] for ancestor in (path, *path.parents) if ancestor in reachable
        )
        reachable = {p: n for p, n in reachable.items() if not p.is_relative_to(path)}
        reachable[path] = mount_id
        fields = (
            mount_id,
            parent,
            mount_id,
            bytes(path),
            optional_fields,
            escape_mount_field(source),
        )
        table.append(b"%d %d 0:%d / %b rw%b - tmpfs %b rw" % fields)
    parsed_mounts = mounts.parse_mountinfo(b"\n".join(table) + b"\n")
    assert {m.path: m.device for m in parsed_mounts} == {p: f"0:{n}" for p, n in reachable.items()}
    assert [os.fsencode(m.source) for m in parsed_mounts] == [source] * len(reachable)


@settings(max_examples=15)
@given(st.sampled_from(["tcp", "udp"]), st.tuples(*[st.integers(1, 254)] * 3))
def test_sock_diag_and_proc_tables_return_same_listener(protocol, host):
    address = "127.{}.{}.{}".format(*host)
    with socket.socket(
        type=socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    ) as server:
        server.bind((address, 0))
        if protocol == "tcp":
            server.listen()
        port, inode = server.getsockname()[1], os.fstat(server.fileno()).st_ino
        expected = ListeningSocket(protocol, port, address, inode, os.geteuid())
        # A table that other processes change while it is read can skip a row.
        wait_until(lambda: expected in listeners.list_listeners())
        wait_until(lambda: expected in list(listeners._read_proc_tables(protocol)))


LINK_NAMES = st.lists(st.sampled_from([b"a", b"0", b".", b"@", b"|", b"\x85"]), max_size=14)


@given(
    st.dictionaries(
        LINK_NAMES.map(lambda parts: b"e" + b"".join(parts)),
        st.lists(COUNTERS, min_size=16, max_size=16),
        max_size=3,
    )
)
def test_parse_counters_handles_overflowing_columns(links):
    rows = [
        b"%6b:%b\n" % (name, b" ".join(b"%7d" % count for count in counts))
        for name, counts in (links | {b"lo": [0] * 16, b"veth1": [0] * 16}).items()
    ]
    assert dict(network.parse_counters(b"Inter-|\n face |\n" + b"".join(rows))) == {
        name: (n[0], n[8], n[1] + n[9], n[2] + n[10]) for name, n in links.items()
    }


ROUTES = st.lists(st.tuples(st.sampled_from([0, 1, 8, 32]), st.sampled_from([1, 3, 0x201])))


@given(ROUTES, st.integers(0, 400))
def test_default_route_requires_zero_prefix_and_no_reject_flag(routes, prefix_length):
    ipv4, ipv6, zero = b"Iface\tDestination\n", [], b"0" * 32
    for length, flags in routes:
        mask = socket.htonl(0xFFFF_FFFF << (32 - length) & 0xFFFF_FFFF)
        ipv4 += b"eth0\t00000000\t0100000A\t%04X\t0\t0\t0\t%08X\t0\t0\t0  \n" % (flags, mask)
        ipv6.append(b"%b %02x %b 00 %b 0 0 0 %08x eth0\n" % (zero, length, zero, zero, flags))
    expected = any(length == 0 and flags < 0x200 for length, flags in routes)
    assert network.has_ipv4_default_route(ipv4) == network.has_ipv6_default_route(ipv6) == expected
    assert network.has_ipv4_default_route(ipv4[:prefix_length]) <= expected
