"""Property tests: the event parser handles any text that a provider puts in an event."""

from xml.sax.saxutils import escape

from hypothesis import given
from hypothesis import strategies as st

from autoops.host.windows.event_records import parse_record, parse_timestamp
from tests.support.event_log import BASE_TIME, build_event_xml

ILLEGAL_CHARACTERS = [
    *"\0\x01\x0b\x1f\ud800\udfff\ufffe\uffff",
    "&#0;",
    "&#x1;",
    "&#x001F;",
    "&#27;",
]
ILLEGAL_CHARACTERS += ["&#xD800;", "&#xFFFE;", "&#65535;", "&#x110000;"]
MARKUP = ["<", ">", "&", "]]>", "</Data>", "<Level>4</Level>", "SystemTime='1999-01-01T00:00:00"]
LEGAL_TEXT = st.sampled_from(MARKUP) | st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]))


@given(st.lists(LEGAL_TEXT, max_size=5).map("".join), st.integers(0, 5))
def test_parse_round_trips_text_and_preserves_level_and_time(text, level):
    record = parse_record(build_event_xml(escape(text), level=level))
    assert (record.values, record.is_error, record.time) == ((text,), level in (1, 2), BASE_TIME)


@given(st.lists(st.sampled_from(ILLEGAL_CHARACTERS), max_size=5).map("".join))
def test_parse_with_illegal_characters_returns_record(inserted_text):
    record = parse_record(build_event_xml(f"it {inserted_text} broke"))
    assert record.values[0].split() == ["it", "broke"]


@given(
    st.integers(0, len(build_event_xml())),
    st.integers(0, 40),
    st.sampled_from(ILLEGAL_CHARACTERS) | LEGAL_TEXT,
)
def test_parse_corrupt_xml_returns_record_or_none(offset, length, inserted_text):
    corrupt_xml = build_event_xml()[:offset] + inserted_text + build_event_xml()[offset + length :]
    record = parse_record(corrupt_xml)
    assert record is None or record.time == parse_timestamp(corrupt_xml)
