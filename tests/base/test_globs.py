"""The documented glob rules of backups, cleanup and file watches, which differ on purpose."""

from pathlib import Path

import pytest

from autoops.config.backups import BackupConfig
from autoops.config.cleanup import CleanupConfig
from autoops.tools.backups.sources import BackupSources, to_archive_name
from autoops.tools.cleanup.scopes import CleanupRule
from autoops.tools.files.roots import list_roots
from autoops.units import DAY, Duration
from tests.support.platforms import IS_WINDOWS

FILES = {"a.tmp", "B.TMP", "cache/x", "cache/deep/y.tmp", "sub/a.tmp", "sub/cache/z"}
TOP_CACHE_FILES = {"cache/x", "cache/deep/y.tmp"}
TMP_FILES = {"a.tmp", "cache/deep/y.tmp", "sub/a.tmp"}


@pytest.fixture
def root(tmp_path):
    for name in FILES:
        (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "root"


@pytest.mark.parametrize(
    ("patterns", "expected_excluded"),
    [
        ([], set()),
        (["*.tmp"], TMP_FILES | ({"B.TMP"} if IS_WINDOWS else set())),
        (["cache"], TOP_CACHE_FILES | {"sub/cache/z"}),
        (["sub/cache", "B.*"], {"sub/cache/z", "B.TMP"}),
        (["deep/y.tmp"], {"cache/deep/y.tmp"}),
        (["{root}/cache/"], TOP_CACHE_FILES),
        (["/cache"], set()),
        (["cache/*.tmp"], set()),
        (["root"], set()),
    ],
)
def test_backup_exclude_matches_names_path_suffixes_and_absolute_paths(
    root, patterns, expected_excluded
):
    exclude = tuple(pattern.format(root=root) for pattern in patterns)
    job = BackupConfig("site", (root,), destination=Path("/backup"), exclude=exclude)
    names = BackupSources(job.sources, job.exclude_patterns).list_names(str(root))
    saved = {name.removeprefix(f"{to_archive_name(root)}/") for name in names}
    assert FILES - saved == expected_excluded


@pytest.mark.parametrize(
    ("patterns", "expected_excluded"),
    [
        ([], set()),
        (["*.tmp"], TMP_FILES | {"B.TMP"}),
        (["CACHE/"], TOP_CACHE_FILES | {"sub/cache/z"}),
        (["sub/cache", "B.*"], {"sub/cache/z", "B.TMP"}),
        (["deep/y.tmp"], {"cache/deep/y.tmp"}),
        (["{root}/cache"], TOP_CACHE_FILES | {"sub/cache/z"}),
        (["/cache"], TOP_CACHE_FILES | {"sub/cache/z"}),
        (["cache/*.tmp"], {"cache/deep/y.tmp"}),
    ],
)
def test_cleanup_exclude_matches_subtrees_at_any_depth_in_any_case(
    root, patterns, expected_excluded
):
    exclude = tuple(pattern.format(root=root) for pattern in patterns)
    rule = CleanupRule(CleanupConfig(root, Duration(DAY), exclude=exclude))
    excluded = {path for path in FILES if not rule.matches_file(Path(path).name, path)}
    assert excluded == expected_excluded


@pytest.mark.parametrize(
    ("patterns", "expected_ignored"),
    [
        ([], set()),
        (["*.tmp"], TMP_FILES),
        (["cache/"], TOP_CACHE_FILES | {"sub/cache/z"}),
        (["sub/cache", "B.*"], {"sub/cache/z", "B.TMP"}),
        (["deep/y.tmp"], set()),
        (["**/deep/y.tmp"], {"cache/deep/y.tmp"}),
        (["{root}/cache"], TOP_CACHE_FILES),
        (["/cache"], TOP_CACHE_FILES),
        (["cache/*.tmp"], {"cache/deep/y.tmp"}),
    ],
)
def test_watch_ignore_matches_names_at_any_depth_and_paths_from_root(
    instance, root, patterns, expected_ignored
):
    ignore = ", ".join(f"'{pattern.format(root=root)}'" for pattern in patterns)
    ctx = instance.open_context(f"[[watch]]\npath = '{root}'\nignore = [{ignore}]")
    watch_root = list_roots(ctx)[0]
    assert {path for path in FILES if not watch_root.covers_path(f"/{path}")} == expected_ignored
