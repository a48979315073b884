"""The examples in docs/contributing.md work when applied to a copy of the package."""

import re
import shutil

import pytest

from tests.docs.manual import REPO, get_code_blocks
from tests.support.instance import build_checks_config

PAGE = "docs/contributing.md"


@pytest.fixture
def extended_instance(instance, tmp_path):
    package = shutil.copytree(REPO / "src/autoops", tmp_path / "src/autoops")
    for example in get_code_blocks(PAGE, "python"):
        path = tmp_path / re.match(r"# (\S+)", example)[1]
        path.parent.mkdir(exist_ok=True)
        path.write_text(example)
    diffs = get_code_blocks(PAGE, "diff")
    assert len(diffs) == 2
    for diff in diffs:
        header, *lines = diff.splitlines(keepends=True)
        path = tmp_path / header.removeprefix("---").strip()
        [context_line] = [line[1:] for line in lines if line.startswith(" ")]
        assert context_line in path.read_text()
        path.write_text(path.read_text().replace(context_line, "".join(line[1:] for line in lines)))
    instance.env["PYTHONPATH"] = str(package.parent)
    return instance


def test_example_check_detects_and_example_action_repairs(extended_instance):
    extended_instance.write_config(build_checks_config())
    [finding] = extended_instance.run_json("check", exit_code=1)["anomalies"]
    assert finding["check"] == "marker"

    extended_instance.run_cli("cycle", "monitoring")
    [incident] = extended_instance.run_json("incidents")
    assert (incident["state"], incident["actions"][0]["action"]) == ("resolved", "create-marker")
    assert (extended_instance.directory / "markers/ready").exists()


def test_example_fault_drill_passes(extended_instance):
    extended_instance.write_config(build_checks_config("files"))
    [result] = extended_instance.run_json("drill", "remove_file")
    assert (result["outcome"], result["clean"]) == ("passed", True)
