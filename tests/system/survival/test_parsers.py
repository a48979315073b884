"""Parsers that no other test fuzzes accept or reject arbitrary text, and never crash."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from autoops.config.schedule import CycleTiming
from autoops.redact import redact
from autoops.units import Timestamp

NUMBER_TOKENS = ["*", "*/0", "1-", "5", "61", "٣"]
SCHEDULE_TOKENS = [*NUMBER_TOKENS, "mon", "L", "#", ",", " ", "5 min", "daily", "@", "03:00"]


@given(st.lists(st.sampled_from(SCHEDULE_TOKENS), max_size=9).map(" ".join) | st.text())
def test_arbitrary_schedule_is_rejected_or_has_next_run(text):
    timing = None
    with suppress(ValueError):
        timing = CycleTiming.parse(text)
    assert timing is None or timing.get_max_interval_s(Timestamp(1_800_000_000)) > 0


@given(st.text(st.sampled_from("ab:/@=\"'\\ \n-_?&\udcff"), max_size=60))
def test_password_is_redacted_regardless_of_following_text(text):
    assert "hunter2" not in redact(f"password=hunter2\n{text}")
