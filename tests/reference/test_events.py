import ast
from pathlib import Path

import pytest

from tests.reference import events


def test_sequences_are_deterministic_per_seed():
    assert events.generate_sequences(3) == events.generate_sequences(3)
    assert events.generate_sequences(3) != events.generate_sequences(4)


def test_default_run_has_200_events_of_every_kind():
    names = [name for sequence in events.generate_sequences() for name in sequence]
    assert len(names) == 200
    assert set(names) == set(events.CATALOGUE)


@pytest.mark.parametrize("name", ["app.py", "connection_leak.py"])
def test_host_script_parses_as_python_3_11(name):
    assert ast.parse(Path(__file__).with_name(name).read_text(), feature_version=(3, 11)).body
