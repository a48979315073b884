"""A user who can write to a log directory cannot expose another user's file in an excerpt."""

import os

import pytest

from autoops.errors import AutoopsError
from autoops.skills.monitoring.log_excerpts import read_excerpt
from autoops.tools.logs import reader
from tests.support.platforms import IS_ROOT
from tests.tools.files.support import wait_for_next_tick

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="changing an owner needs root on Linux")

OTHER_UID = 12345


@pytest.fixture
def read_log(instance, tmp_path):
    ctx = instance.open_context(f"[[log]]\npath = '{tmp_path / 'app.log'}'")
    return lambda: read_excerpt(ctx, str(tmp_path / "app.log"), "", 10)


@pytest.mark.parametrize("is_swapped_back", [False, True])
@pytest.mark.parametrize("is_link", [False, True])
def test_read_excerpt_link_swapped_in_during_open_is_rejected(
    read_log, tmp_path, monkeypatch, is_link, is_swapped_back
):
    def open_during_swap(path):
        log_path.rename(tmp_path / "original")
        log_path.symlink_to("private")
        os.lchown(log_path, OTHER_UID, OTHER_UID)
        file = original_open(path)
        if is_swapped_back:
            (tmp_path / "original").replace(log_path)
        return file

    log_path, original_open = tmp_path / "app.log", reader.open_log
    (tmp_path / "private").write_text("private\n")
    if is_link:
        log_path.symlink_to("target")
    log_path.write_text("public\n")
    wait_for_next_tick()
    monkeypatch.setattr(reader, "open_log", open_during_swap)
    with pytest.raises(AutoopsError, match="was replaced"):
        read_log()


@pytest.mark.parametrize("link_uid", [0, OTHER_UID])
def test_read_excerpt_link_of_root_or_file_owner_is_followed(read_log, tmp_path, link_uid):
    (tmp_path / "target").write_text("public\n")
    (tmp_path / "app.log").symlink_to("target")
    os.chown(tmp_path / "target", OTHER_UID, OTHER_UID)
    os.lchown(tmp_path / "app.log", link_uid, link_uid)
    assert read_log() == ["public"]
