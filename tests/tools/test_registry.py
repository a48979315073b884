import pytest

from autoops.config import Config
from autoops.config.root import CheckName
from autoops.tools.registry import CHECKS


@pytest.mark.parametrize("name", CHECKS)
def test_entry_names_match_their_classes(name):
    spec = CHECKS[name]
    assert spec.load_check().name == name
    assert set(spec.load_check().config_fields) <= set(Config.__struct_fields__)
    assert [load().name for load in spec.undo_actions.values()] == list(spec.undo_actions)


def test_every_check_that_can_be_disabled_is_registered():
    assert set(CheckName) <= set(CHECKS)
