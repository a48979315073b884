"""The configuration keys and defaults in the manual match the schema."""

import re
import tomllib
import typing

import pytest
from msgspec import Struct, structs

from autoops import config
from autoops.config import Config
from tests.docs.manual import PAGES, find_nodes, get_code_blocks, get_code_spans, get_tables


def iter_config_defaults(table=Config, prefix=""):
    """Yield the dotted name and the default of each key in `table`."""
    for field in structs.fields(table):
        field_type = next(iter(typing.get_args(field.type)), field.type)
        if isinstance(field_type, type) and issubclass(field_type, Struct):
            yield from iter_config_defaults(field_type, f"{prefix}{field.encode_name}.")
        else:
            yield prefix + field.encode_name, field.default


DEFAULTS = dict(iter_config_defaults())
KEY_HEADER_PATTERN = re.compile(r"(?:`\[+(\w+)\]+` )?[Kk]ey(?: under `\[(\w+)\]`)?")


def iter_dotted_keys(document, prefix=""):
    for key, value in document.items():
        name = prefix + key.replace("-", "_")
        for item in value if isinstance(value, list) and value else [value]:
            yield from iter_dotted_keys(item, f"{name}.") if isinstance(item, dict) else [name]


def iter_documented_defaults():
    """Yield each key in the manual's tables with its documented default, which may be empty."""
    for page in PAGES:
        for header, *rows in get_tables(page):
            if not (match := KEY_HEADER_PATTERN.fullmatch(header[0].content)):
                continue
            table = match[1] or match[2] or ""
            for row in rows:
                names = [f"{table}.{name}".lstrip(".") for name in get_code_spans(row[0])]
                defaults = row[1].content.split(", ") if header[1].content == "Default" else []
                if len(defaults) != len(names):
                    defaults = [""] * len(names)
                yield from zip(names, defaults, strict=True)


@pytest.mark.parametrize("page", PAGES)
def test_toml_examples_load(page, tmp_path):
    for example in get_code_blocks(page, "toml"):
        config.parse(example.encode(), tmp_path / "autoops.toml")


def test_documented_keys_match_config_schema():
    documented_keys = {name for name, _ in iter_documented_defaults()}
    assert documented_keys <= DEFAULTS.keys()
    for page in PAGES:
        for example in get_code_blocks(page, "toml"):
            documented_keys |= set(iter_dotted_keys(tomllib.loads(example)))
    code_spans = {node.content for node in find_nodes("docs/configuration.md", "code_inline")}
    for name in DEFAULTS.keys() - documented_keys:
        table, *parts = name.split(".")
        assert table in ("thresholds", "schedule"), f"{name} is in no table or example"
        assert {part.replace("_", "-") for part in parts} <= code_spans, name


def test_documented_defaults_match_config_schema():
    comparison_count = 0
    for name, documented_default in iter_documented_defaults():
        actual_default = DEFAULTS[name]
        if documented_default.startswith("`"):
            value = tomllib.loads(f"value = {documented_default.strip('`')}")["value"]
        elif documented_default[:1].isdigit():
            value = int(documented_default) if documented_default.isdigit() else documented_default
        else:
            continue
        parse_value = getattr(type(actual_default), "parse", type(actual_default))
        assert parse_value(value) == actual_default, name
        comparison_count += 1
    assert comparison_count > 40
