from pathlib import PurePath

import pytest

from autoops import codec
from autoops.model import Target, TargetKind

DATA = Target.for_path(PurePath("/srv/data"))


def test_target_is_stored_as_kind_and_name():
    assert codec.encode(Target.for_service("db:main")) == '"service:db:main"'
    target = codec.decode('"service:db:main"', Target)
    assert target.has_kind(TargetKind.SERVICE)
    assert target.name == "db:main"


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        (DATA, DATA, True),
        (DATA, Target.for_path(PurePath("/srv/data/a")), True),
        (DATA, Target.for_path(PurePath("/srv/database")), False),
        (DATA, Target.for_service("/srv/data"), False),
        (Target.for_service("a"), Target.for_service("a/b"), False),
    ],
)
def test_target_contains_only_itself_and_paths_below_it(outer, inner, expected):
    assert outer.contains(inner) is expected
