import json
import os
import random
import tomllib

import pytest

from autoops.errors import AutoopsError
from autoops.host import trees
from autoops.tools.faults.sandbox import MARKER, Sandbox
from autoops.tools.faults.services import config_edit
from autoops.tools.services.config_files import read_version

LINE = config_edit.build_invalid_line(Sandbox("a123456789", None, MARKER, 0))


@pytest.fixture
def ctx(instance):
    return instance.open_context("")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "shop").mkdir()
    return trees.resolve_trusted_path(tmp_path / "shop") / "shop.conf"


def test_invalid_line_in_toml_and_json_is_syntax_error():
    for parse, text in ((tomllib.loads, "port = 1"), (json.loads, "{}")):
        with pytest.raises(ValueError, match="line 2"):
            parse(text + LINE.decode())


def test_remove_line_after_append_restores_any_content(ctx, path):
    generator = random.Random(1)
    for _ in range(20):
        data = b"".join(
            generator.choices([b"\n", b"\r\n", b"a = 1", b"\xef\xbb\xbf", b"\xff"], k=4)
        )
        path.write_bytes(data)
        config_edit.append_line(ctx, path, data, LINE)
        assert path.read_bytes() == data + LINE

        assert config_edit.remove_line(ctx, "shop", path, LINE)
        assert not config_edit.remove_line(ctx, "shop", path, LINE)
        assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("edited_data", "expected_data"),
    [
        (b"a = 2\n" + LINE, b"a = 2\n"),
        (b"a = 1" + LINE + b"b = 2\n", b"a = 1\nb = 2\n"),
        ((b"a = 1" + LINE).replace(b"\n", b"\r\n"), b"a = 1\r\n"),
        (b"a = 3\n", b"a = 3\n"),
    ],
)
def test_remove_line_after_concurrent_edit_retains_edit(ctx, path, edited_data, expected_data):
    path.write_bytes(edited_data)

    config_edit.remove_line(ctx, "shop", path, LINE)

    assert path.read_bytes() == expected_data


def test_append_line_to_edited_file_changes_nothing(ctx, path):
    path.write_bytes(b"a = 2\n")

    with pytest.raises(AutoopsError, match="has just been edited"):
        config_edit.append_line(ctx, path, b"a = 1\n", LINE)

    assert path.read_bytes() == b"a = 2\n"


def test_select_file_in_directory_prefers_argument_then_name(ctx, path):
    for name in ("a.conf", "environment", "shop.conf"):
        path.with_name(name).write_text("a = 1\n")
    version, _ = read_version(ctx.home, [path.parent])
    argument = str(path.with_name("environment"))

    assert config_edit.select_file(version, "shop", []) == str(path)
    assert config_edit.select_file(version, "shop", [f"--config={argument}"]) == argument


def test_select_file_among_keys_binaries_and_hard_links_returns_none(ctx, path):
    path.with_name("key.conf").write_text("-----BEGIN PRIVATE KEY-----\n")
    path.with_name("table.conf").write_bytes(b"\0")
    path.write_text("a = 1\n")
    os.link(path, path.with_name("link.conf"))

    assert config_edit.select_file(read_version(ctx.home, [path.parent])[0], "shop", []) is None
