import os
import shlex
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops.errors import ConfigError, StoreError
from autoops.home import Home
from autoops.host.trees import DirectoryHandle, open_root, walk
from autoops.model import Status
from autoops.tools.files import file_state, scanner
from autoops.tools.files.acceptance import accept_changes
from tests.support.instance import AutoopsInstance
from tests.support.platforms import IS_WINDOWS, IS_WINE, requires_linux, skip_on_wine
from tests.tools.files.support import WatchedTree


@pytest.mark.parametrize("write", [True, False])
def test_check_offline_changes_yield_one_finding(tree, write):
    (tree / "a.conf").write_text("tampered")
    (tree / "new").touch()
    shutil.rmtree(tree / "sub")
    assert tree.get_differences(write=write) == {
        "a.conf": "changed",
        "new": "added",
        "sub": "removed",
        "sub/b.conf": "removed",
    }
    finding = tree.check_for_finding(write=write)
    assert (finding.kind, finding.severity) == ("files_changed", Status.CRITICAL)
    assert finding.summary.startswith(f"4 changes in {tree.path}: a.conf changed (content); new")


def test_check_touched_or_recreated_identical_file_is_unchanged(tree):
    os.utime(tree / "a.conf", (1, 1))
    (tree / "sub/b.conf").unlink()
    (tree / "sub/b.conf").write_text("beta")
    assert tree.check_for_finding() is None


def test_check_edit_with_same_size_and_mtime_is_detected(tree):
    original_stat = (tree / "a.conf").stat()
    (tree / "a.conf").write_text("ALPHA")
    os.utime(tree / "a.conf", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert tree.get_differences() == {"a.conf": "changed"}


def test_check_edit_within_one_timestamp_tick_is_detected(tree_without_baseline, monkeypatch):
    monkeypatch.setattr(file_state, "get_stat_signature", lambda file_stat: "the same tick")
    monkeypatch.setattr(
        file_state.time, "time_ns", lambda: (tree_without_baseline / "a.conf").stat().st_ctime_ns
    )
    tree_without_baseline.check_for_finding()
    (tree_without_baseline / "a.conf").write_text("ALPHA")
    assert tree_without_baseline.get_differences() == {"a.conf": "changed"}


def test_check_mode_and_symlink_target_changes_are_detected(tree):
    (tree / "a.conf").chmod(0o666)
    (tree / "link").unlink()
    (tree / "link").symlink_to("sub")
    assert "→ 666); link changed (now points to sub)" in tree.check_for_finding().summary


def test_finding_persists_until_revert_and_change_is_recorded_once(tree):
    (tree / "a.conf").write_text("tampered")
    first_report, second_report = tree.run_check(), tree.run_check()
    assert [change.subject for change in first_report.changes] == [str(tree / "a.conf")]
    assert (second_report.changes, second_report.findings) == ((), first_report.findings)
    (tree / "a.conf").write_text("tampered again")
    assert tree.check_for_finding().fingerprint != first_report.findings[0].fingerprint
    (tree / "a.conf").write_text("alpha")
    assert tree.check_for_finding() is None


def test_accept_file_directory_or_root_updates_baseline(tree):
    (tree / "new").mkdir()
    for name in ("a.conf", "sub/b.conf", "sub/c", "new/x", "new/y"):
        (tree / name).write_text("edited")
    assert accept_changes(tree.ctx, str(tree / "new/x")) == f"2 changes to {tree / 'new/x'}"
    accept_changes(tree.ctx, f"{tree / 'sub'}/")
    assert tree.get_differences() == {"a.conf": "changed", "new/y": "added"}
    assert accept_changes(tree.instance.open_context(write=False), tree.subject).startswith(
        "2 changes"
    )
    assert tree.check_for_finding()
    accept_changes(tree.ctx, tree.subject)
    assert tree.check_for_finding() is None


def test_accept_unwatched_subject_returns_none(tree, monkeypatch):
    monkeypatch.chdir(tree.path)
    for subject in ("8080/tcp", "firewall", "", "/"):
        assert accept_changes(tree.ctx, subject) is None


def test_check_single_file_or_missing_root_detects_changes(tree_without_baseline):
    path = tree_without_baseline / "later/preload"
    assert tree_without_baseline.configure(path=path).check_for_finding() is None
    path.parent.mkdir()
    path.write_text("evil.so")
    assert tree_without_baseline.check_for_finding().summary == f"{path} was added"
    accept_changes(tree_without_baseline.ctx, str(path))
    path.write_text("other.so")
    assert tree_without_baseline.check_for_finding().summary == f"{path} changed (content)"


def test_check_read_only_writes_no_baseline(tree_without_baseline):
    def read_private_files():
        return {
            p: p.read_bytes()
            for p in tree_without_baseline.instance.home.private_dir.rglob("*")
            if p.is_file()
        }

    (finding,) = tree_without_baseline.run_check(write=False).findings
    assert (finding.severity, read_private_files()) == (Status.UNKNOWN, {})
    assert f"autoops accept {shlex.quote(str(tree_without_baseline.path))}" in finding.advice
    accept_changes(tree_without_baseline.ctx, tree_without_baseline.subject)
    (tree_without_baseline / "new").touch()
    original_files = read_private_files()
    assert (tree_without_baseline.get_differences(write=False), read_private_files()) == (
        {"new": "added"},
        original_files,
    )


@requires_linux("it reads modes")
def test_baseline_is_owner_only_and_stores_no_content(tree):
    for file in filter(Path.is_file, tree.instance.home.private_dir.rglob("*")):
        assert (file.stat().st_mode & 0o077, b"alpha" in file.read_bytes()) == (0, False)


@pytest.mark.parametrize(("method", "name"), [("open", "b.conf"), ("open_directory", "sub")])
def test_check_unreadable_entry_is_unknown_not_removed(tree, monkeypatch, method, name):
    def deny_access(self, *names):
        if names == (name,):
            raise PermissionError(13, "Permission denied", self.join_path(name))
        return original_method(self, *names)

    original_method = getattr(DirectoryHandle, method)
    os.utime(tree / "sub/b.conf")
    with monkeypatch.context() as patch:
        patch.setattr(DirectoryHandle, method, deny_access)  # file modes do not restrict root
        finding = tree.check_for_finding()
    assert finding.severity is Status.UNKNOWN
    assert f"{name}: Permission denied" in finding.summary
    assert tree.check_for_finding() is None


@pytest.mark.parametrize("corrupt", [Path.unlink, lambda file: file.write_bytes(b"junk" * 4096)])
def test_check_corrupt_baseline_is_reported_until_accepted(tree, corrupt):
    corrupt(tree.instance.home.private_dir / "files.db")
    assert [tree.check_for_finding().kind for _ in range(2)] == ["baseline_lost"] * 2
    accept_changes(tree.ctx, tree.subject)
    assert tree.check_for_finding() is None


def test_baseline_newer_schema_is_rejected_unmodified(tree):
    file = tree.instance.home.private_dir / "files.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA user_version = 99")
    original_bytes = file.read_bytes()
    with pytest.raises(StoreError, match="newer autoops"):
        tree.check_for_finding()
    assert file.read_bytes() == original_bytes


def test_check_swap_file_is_reported_after_grace_period(tree_without_baseline, clock):
    (tree_without_baseline / ".b.swp").write_text("open while the baseline was taken")
    tree_without_baseline.configure(clock=clock).check_for_finding()
    (tree_without_baseline / ".b.swp").unlink()
    (tree_without_baseline / ".a.conf.swp").write_text("open")
    assert tree_without_baseline.check_for_finding() is None
    clock.sleep(scanner.SWAP_FILE_GRACE_S + 60)
    assert tree_without_baseline.get_differences() == {".a.conf.swp": "added"}


def test_check_ignored_paths_and_backup_destinations_are_excluded(tree):
    backup = f"[[backup]]\nname = 'b'\nsources = ['/srv']\ndestination = '{tree / 'store'}'"
    tree.configure(f'ignore = ["*.pyc", "sub/", "deep/*.log"]\n{backup}')
    shutil.rmtree(tree / "sub")
    for name in ("store/x", "deep/m.pyc", "deep/x.log", "x.log"):
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).write_text("x")
    assert tree.get_differences() == {"deep": "added", "x.log": "added"}


def test_check_home_inside_watched_tree_is_excluded(tree_without_baseline):
    assert (
        tree_without_baseline.configure(path=tree_without_baseline.path.parent).check_for_finding()
        is None
    )
    tree_without_baseline.ctx.log("a line")
    (tree_without_baseline.instance.home.drills_dir / "canary").mkdir(parents=True)
    assert tree_without_baseline.check_for_finding() is None


def test_check_config_directory_and_workspace_are_watched_by_default(tree_without_baseline):
    instance, directory = tree_without_baseline.instance, tree_without_baseline.instance.directory
    (directory / "claude/agents").mkdir(parents=True)
    tree_without_baseline.ctx = instance.open_context(
        '[claude]\nworkspace = "claude"\n[[log]]\npath = "*.log"\n[metrics]\ntextfile = "m.prom"'
    )
    tree_without_baseline.run_check()
    (directory / "mine").mkdir()
    for name in ("mine/x", "app.log", "app.log.1", "m.prom"):
        (directory / name).write_text("x")
    assert tree_without_baseline.run_check().findings == ()
    for name in ("hook.sh", "claude/agents/evil.md"):
        (directory / name).write_text("x")
    advice_prefix = "if the change is intended, run: autoops accept "
    assert [
        (finding.severity, finding.advice) for finding in tree_without_baseline.run_check().findings
    ] == [
        (Status.WARNING, f"{advice_prefix}{shlex.quote(str(path))}{hint}")
        for path, hint in (
            (directory, "; if a service wrote the file, set its `directory`"),
            (directory / "claude", ""),
        )
    ]


def test_check_first_config_file_yields_no_finding(tree_without_baseline):
    tree_without_baseline.instance.home.config_file.unlink()
    tree_without_baseline.ctx = tree_without_baseline.instance.open_context()
    tree_without_baseline.run_check()
    tree_without_baseline.instance.write_config("# new")
    assert tree_without_baseline.run_check().findings == ()


@skip_on_wine("so many files are too slow there")
def test_check_many_changes_yield_bounded_report(tree_without_baseline):
    unusual_prefix = "日本" if IS_WINDOWS else "\udcff日本\n"
    for index in range(1500):
        (tree_without_baseline / f"{unusual_prefix}{index}").touch()
    tree_without_baseline.check_for_finding()
    for index in range(1200):
        (tree_without_baseline / f"{unusual_prefix}{index}").rename(
            tree_without_baseline / f"moved{index}"
        )
    report = tree_without_baseline.run_check()
    (finding,) = report.findings
    assert finding.evidence["counts"] == {"added": 1200, "changed": 0, "removed": 1200}
    assert (len(finding.evidence["removed"]), len(report.changes)) == (50, 21)


@skip_on_wine("so deep a tree is too slow there")
def test_check_change_at_depth_2000_is_detected(tree_without_baseline):
    directory = open_root(tree_without_baseline / "sub")
    for _ in range(2000):
        with directory as parent:
            parent.create_directory("deep")
            directory = parent.open_directory("deep")
    try:
        assert tree_without_baseline.check_for_finding() is None
        directory.create_directory("new")
        assert tree_without_baseline.get_differences() == {f"sub{'/deep' * 2000}/new": "added"}
    finally:  # shutil.rmtree would recurse
        with directory, open_root(tree_without_baseline / "sub") as root_directory:
            list(walk(root_directory, on_error=print, on_leave=DirectoryHandle.remove_directory))


def test_watch_glob_path_raises_config_error(instance):
    with pytest.raises(ConfigError, match="cannot be a glob"):
        instance.open_context('[[watch]]\npath = "/etc/*.conf"')


EDITS = st.tuples(
    st.sampled_from(["x", "y", "x/x", "x/y", "x/x/y"]),
    st.sampled_from(["one", "two", "directory", "link", "remove", "check", "accept"]),
)


@settings(max_examples=5 if IS_WINE else 25)
@given(st.lists(EDITS, min_size=4, max_size=14))
def test_finding_random_edits_equals_difference_from_baseline(edits):
    def snapshot_tree():
        return {
            p.relative_to(tree.path).as_posix(): p.is_symlink()
            or (p.is_dir() and "dir")
            or p.read_text()
            for p in tree.path.rglob("*")
        }

    with (
        tempfile.TemporaryDirectory() as root_directory,
        closing(AutoopsInstance(Home.from_directory(Path(root_directory, "home")))) as instance,
    ):
        tree = WatchedTree(instance)
        tree.check_for_finding()
        accepted_snapshot = snapshot_tree()
        for name, edit in edits:
            if edit == "check":
                tree.check_for_finding()
            elif edit == "accept":
                accept_changes(tree.ctx, tree.subject)
                accepted_snapshot = snapshot_tree()
            elif (tree / name).parent.is_dir():
                apply_edit(tree / name, edit)
        current_snapshot = snapshot_tree()
        assert set(tree.get_differences()) == {
            p
            for p in accepted_snapshot | current_snapshot
            if accepted_snapshot.get(p) != current_snapshot.get(p)
        }


def apply_edit(path, edit):
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if edit == "directory":
        path.mkdir()
    elif edit == "link" and not IS_WINE:
        path.symlink_to("nowhere")
    elif edit != "remove":
        path.write_text(edit)
