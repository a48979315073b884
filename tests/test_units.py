import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops import codec
from autoops.redact import redact
from autoops.units import Duration, Percent, Size, Timestamp


@pytest.mark.parametrize(
    ("unit_type", "text", "value"),
    [
        (Duration, "5m", 300),
        (Duration, "5 min", 300),
        (Duration, " 5 Minutes ", 300),
        (Duration, "1h 30m", 5400),
        (Duration, "1.5H", 5400),
        (Duration, "250ms", 0.25),
        (Duration, "７ｄ", 604800),
        (Duration, 0, 0),
        (Size, "500MB", 500_000_000),
        (Size, "1.5 GB", 1_500_000_000),
        (Size, "1.5\u00a0gib", 1_610_612_736),
        (Size, "2K", 2048),
        (Percent, 90, 90),
        (Percent, "90 %", 90),
        (Percent, "９０％", 90),
        (Percent, "0.5%", 0.5),
    ],
)
def test_parse_quantity_accepts_common_spellings(unit_type, text, value):
    assert unit_type.parse(text) == value


@pytest.mark.parametrize(
    ("unit_type", "text", "expected_message"),
    [
        (Duration, 7, "has no unit"),
        (Duration, "1M", "minutes or months"),
        (Duration, "-5m", "not a duration"),
        (Duration, "999999d", "limit"),
        (Size, 500, "has no unit"),
        (Size, "1,5 GB", "not a size"),
        (Percent, 0.9, "ambiguous"),
        (Percent, True, "not a percentage"),
    ],
)
def test_parse_ambiguous_quantity_raises_with_cause(unit_type, text, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        unit_type.parse(text)


@given(
    st.sampled_from([Duration, Size, Percent]), st.text("0123456789.,% -smhdMGBi５", max_size=12)
)
def test_parse_any_text_returns_quantity_or_descriptive_error(unit_type, text):
    try:
        value = unit_type.parse(text)
    except ValueError as error:
        value = str(error)
    assert (value >= 0) if isinstance(value, unit_type) else ("write" in value or "limit" in value)


@given(st.floats(1, 1e8))
def test_duration_round_trips_within_tolerance(seconds):
    assert Duration.parse(str(Duration(seconds))) == pytest.approx(seconds, rel=0.06)


def test_timestamp_encodes_as_rfc_3339_with_milliseconds_and_offset():
    text = codec.to_builtins(Timestamp(1_800_000_000.25))
    assert text[19:23] == ".250"
    assert text[23] in "+-"
    assert Timestamp.parse(text) == 1_800_000_000.25


@given(st.binary(max_size=20))
def test_codec_any_file_name_round_trips_and_escapes_to_one_line(raw_name):
    name = raw_name.decode(errors="surrogateescape")
    assert codec.decode(codec.encode([name]), list[str]) == [name]
    assert codec.escape_control_characters(name).isprintable()


@pytest.mark.parametrize(
    "text",
    ["password=hunter2", 'db "token": "hunter2"', "https://bob:hunter2@x/", "--api-key hunter2"],
)
def test_secrets_are_masked(text):
    assert "hunter2" not in redact(text)
