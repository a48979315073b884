"""autoops needs nothing that a portable build of CPython may lack. See `host/linux/abi.py`."""

import ast
import os
import select
import subprocess
import sys

import pytest

from tests.hosts.base import REPO
from tests.support.platforms import requires_linux

pytestmark = requires_linux("it concerns Linux builds of CPython")

# Each of these is defined by the headers of glibc 2.17 and Linux 3.10. Check before adding one.
PORTABLE_NAMES = {
    "os": """
        CLD_EXITED CLONE_NEWNET DirEntry F_OK O_ACCMODE O_APPEND O_CREAT O_DIRECTORY O_EXCL
        O_NOATIME O_NOCTTY O_NOFOLLOW O_NONBLOCK O_PATH O_RDONLY O_RDWR O_WRONLY POSIX_FADV_DONTNEED
        POSIX_SPAWN_DUP2 POSIX_SPAWN_OPEN R_OK SCHED_IDLE SEEK_CUR SEEK_DATA SEEK_END SEEK_HOLE
        SEEK_SET WNOHANG W_OK X_OK _exit access chmod chown chroot close cpu_count devnull dup dup2
        environ environb eventfd eventfd_write execv fchdir fchmod fchown fsdecode fsencode fstat
        fsync ftruncate get_exec_path getegid geteuid getgrouplist getpid getppid getsid getxattr
        kill killpg link listdir listxattr lseek lstat makedev mkdir open path pathsep pipe
        posix_fadvise posix_spawn posix_spawnp pread pwrite read readlink rename replace rmdir
        scandir sched_param sched_setscheduler sep setgid setgroups setuid setxattr stat stat_result
        statvfs strerror symlink sysconf uname unlink unshare urandom utime waitpid
        waitstatus_to_exitcode walk write
    """,
    "socket": """
        AF_INET AF_INET6 AF_NETLINK AF_UNIX AI_NUMERICHOST IPPROTO_TCP IPPROTO_UDP MSG_DONTWAIT
        SHUT_RDWR SOCK_DGRAM SOCK_STREAM TCP_NODELAY create_connection create_server gaierror
        getaddrinfo gethostname inet_ntop socket socketpair
    """,
    "select": "EPOLLIN POLLIN POLLPRI epoll poll select",
    "signal": """
        SIGALRM SIGCHLD SIGCONT SIGHUP SIGINT SIGKILL SIGPIPE SIGQUIT SIGTERM SIGURG SIGUSR1 SIGUSR2
        SIGXFSZ SIG_BLOCK SIG_DFL SIG_IGN SIG_SETMASK SIG_UNBLOCK Signals default_int_handler
        getsignal pthread_sigmask raise_signal set_wakeup_fd signal sigtimedwait sigwaitinfo
    """,
    "fcntl": """
        F_GETFL F_RDLCK F_SETLEASE F_SETPIPE_SZ F_SETSIG F_UNLCK F_WRLCK LOCK_EX LOCK_NB LOCK_UN
        fcntl flock ioctl
    """,
}


def find_used_names(tree):
    """Yield `module.name` for each use of a module in `PORTABLE_NAMES`."""
    nodes = list(ast.walk(tree))
    imported = {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(module)) if module in imported & PORTABLE_NAMES.keys():
                yield f"{module}.{node.attr}"
            case ast.ImportFrom(module) if module in PORTABLE_NAMES:
                yield from (f"{module}.{alias.name}" for alias in node.names)


def test_source_uses_only_portable_names():
    paths = [path for path in (REPO / "src").rglob("*.py") if "windows" not in path.parts]
    used_names = {name for path in paths for name in find_used_names(ast.parse(path.read_text()))}
    allowed_names = {
        f"{module}.{name}" for module, names in PORTABLE_NAMES.items() for name in names.split()
    }
    assert "select.epoll" in used_names
    assert not used_names - allowed_names


def test_pidfd_becomes_readable_when_process_exits():
    from autoops.host.linux import abi

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        descriptor = abi.open_pidfd(child.pid)
        assert not os.get_inheritable(descriptor)
        assert select.select([descriptor], [], [], 0)[0] == []
        child.communicate(b"\n")
    assert select.select([descriptor], [], [], 0)[0] == [descriptor]
    os.close(descriptor)
    with pytest.raises(ProcessLookupError):
        abi.open_pidfd(child.pid)
