import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops import config
from autoops.config.base import RepairPolicy
from autoops.errors import ConfigError
from autoops.units import Timestamp

CANONICAL_CONFIG = """\
profile = "test"
[thresholds]
cpu = { warning = 70, for = "5m" }
[[service]]
name = "ウェブ"
repair = "ask"
max_memory = "1500MB"
"""


@pytest.fixture
def parse(tmp_path):
    def parse_config(text):
        data = text if isinstance(text, bytes) else text.encode()
        return config.parse(data, tmp_path / "autoops.toml")

    return parse_config


def test_parse_partial_table_retains_defaults(parse):
    loaded_config = parse(CANONICAL_CONFIG)
    cpu = loaded_config.thresholds.cpu
    assert (cpu.warning, cpu.critical, cpu.hold) == (70, 90, 300)
    assert loaded_config.services[0].repair is RepairPolicy.ASK
    assert loaded_config.get_timing("daily-ops").rule == 300


@pytest.mark.parametrize(
    "variant",
    [
        CANONICAL_CONFIG.encode("utf-8-sig"),
        CANONICAL_CONFIG.replace("\n", "\r\n").encode(),
        CANONICAL_CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CANONICAL_CONFIG.replace('"ask"', '"Ask"').replace("name", "Name").replace("[[s", "[[S"),
        CANONICAL_CONFIG.replace("70", '"70%"').replace("5m", "5 min").replace("1500MB", "1.5 GB"),
        CANONICAL_CONFIG.replace("max_memory", "max-memory"),
    ],
)
def test_parse_encoding_and_spelling_variants_equal_canonical_config(parse, variant):
    assert parse(variant) == parse(CANONICAL_CONFIG)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            '[[service]]\nname="a"\nprob="x"',
            'service "a": unknown key "prob"; did you mean "probe"',
        ),
        ("include = 1", 'unknown key "include"; use one of: profile, '),
        ("mood = 1", 'did you mean "mode"'),
        ('[service]\nname="a"', r"double brackets: \[\[service\]\]"),
        ('[checks]\nprofile="test"', "move it to the top"),
        ('[checks]\ndisabled=["servces"]', 'did you mean "services"'),
        ('[[service]]\nname="a"\ncommand="a b"', "list each argument separately"),
        ("[[service]]\nrepair='ask'", '"name" is missing'),
        ('[[service]]\nname="a"\n[[service]]\nname="A"', "defined twice"),
        ('[[service]]\nname="a"\ndepends_on=["b"]', r"add a \[\[service\]\] for it"),
        (
            '[[service]]\nname="a"\ndepends_on=["b"]\n[[service]]\nname="b"\ndepends_on=["a"]',
            "has a cycle",
        ),
        ('[[watch]]\npath="C:\\temp\\new"', "watch.path.*single quotes"),
        ('[[watch]]\npath="C:\\Users\\me"', "line 2.*single quotes"),
        ('[[watch]]\npath="D:\\x64"', "line 2.*single quotes"),
        ('[[watch]]\npath="""D:/build\\x86"""', "line 2.*single quotes"),
        ('[[cleanup]]\npath="/var/tmp/x"\nolder_than=7', "older_than: 7 has no unit"),
        ("[checks]\ninterval = 5s", "need quotes"),
        ("profile = “test”", "curly quotes"),
        ("# caf\xe9".encode("latin-1"), "line 1 is not UTF-8"),
        ('[schedule]\ninfra="61 * * * *"', "not a cron expression"),
        ("[thresholds]\ndisk={warning=95, critical=85}", "warning.*critical"),
        ("[thresholds]\ndisk={critical=900}", "100"),
        ('[notify]\nurls=["http://example.org/hook"]', "json://"),
        ("a=" + "[" * 5000, "nested too deeply"),
        ("#" * 4_000_001, "limit of 4 MB"),
    ],
    ids=range(25),
)
def test_parse_invalid_config_reports_error_with_hint(parse, text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        parse(text)


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        (r"'D:\x64'", r"D:\x64"),
        (r'"D:\\x64"', r"D:\x64"),
        (r"""'"D:\x64"'""", r'"D:\x64"'),
        (r'"a"  # not "D:\x64"', "a"),
    ],
)
def test_parse_literal_backslash_x_is_accepted(parse, literal, expected):
    config = parse(f'[[service]]\nname = "a"\ncommand = ["a"]\nenv.ROOT = {literal}')
    assert config.services[0].env["ROOT"] == expected


@pytest.mark.parametrize("path", [r"build\x64", r"..\xab", r"%ProgramFiles%\x86", r"\\nas\x11"])
def test_parse_hex_escape_in_driveless_path_is_rejected(parse, path):
    with pytest.raises(ConfigError, match=r"line 2.*single quotes"):
        parse(f'[[watch]]\npath = "{path}"')


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@daily", "0 0 * * *"),
        ("@Weekly", "0 0 * * 0"),
        ("0 2 * * sat-sun", "0 2 * * sat,sun"),
        ("0 2 * * 6-0", "0 2 * * sat,sun"),
        ("0 2 * * wed,FRI-mon", "0 2 * * wed,fri,sat,sun,mon"),
        ("0 2 * * mon-sun/2", "0 2 * * mon,wed,fri,sun"),
        ("0 2 * * 7-1", "0 2 * * sun,mon"),
        ("0 2 * * 1-5", "0 2 * * 1-5"),
    ],
)
def test_cron_macros_and_wrapping_weekday_ranges_are_expanded(parse, expression, expected):
    assert parse(f'schedule.infra = "{expression}"').schedule.infra.rule.text == expected


def test_cron_unknown_macro_lists_valid_macros(parse):
    with pytest.raises(ConfigError, match=r"@reboot.*@hourly, @daily"):
        parse('schedule.infra = "@reboot"')


def test_syntax_error_message_omits_secret(parse):
    with pytest.raises(ConfigError) as exc_info:
        parse('[notify]\nurls = ["slack://hunter2/abc" x]')
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.parametrize(
    "key", ['[[service]]\nname = "a"\nprobe = {}', "[network]\ntargets = [{}]"]
)
def test_malformed_address_error_omits_password(parse, key):
    with pytest.raises(ConfigError, match="is not an address") as exc_info:
        parse(key.format('"http://ann:hunter2/x@db.internal/"'))
    assert "hunter2" not in str(exc_info.value)


def test_relative_path_resolves_against_config_directory(parse, tmp_path):
    assert parse('[[watch]]\npath="site"').watches[0].path == tmp_path / "site"


def test_maintenance_window_recurs_on_cron_schedule(parse):
    [window] = parse('[[maintenance]]\nstart="0 3 * * *"\nfor="1h"').maintenance
    start = window.start.get_next_time(Timestamp(1_800_000_000))
    is_active = [window.is_active_at(Timestamp(start + s)) for s in (-1, 0, 3599, 3601, 86400 + 60)]
    assert is_active == [False, True, True, False, True]


_KEYS = st.sampled_from(
    [
        "service",
        "log",
        "watch",
        "disk",
        "cleanup",
        "backup",
        "check",
        "checks",
        "thresholds",
        "cpu",
        "name",
        "path",
        "probe",
        "command",
        "older_than",
        "interval",
        "disabled",
        "repair",
        "for",
        "warning",
        "schedule",
        "infra",
        "notify",
        "urls",
        "env",
    ]
)
_VALUES = st.recursive(
    st.sampled_from(['""', '"a"', '"5m"', "0", "-1", "1e400", "nan", "true", "2027-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{','.join(items)}]")
        | st.dictionaries(_KEYS, inner, max_size=3).map(
            lambda pairs: "{" + ",".join(f"{k}={v}" for k, v in pairs.items()) + "}"
        )
    ),
)


@given(_KEYS, _VALUES)
def test_parse_any_document_returns_config_or_config_error(parse, key, value):
    try:
        result = parse(f"{key} = {value}")
    except ConfigError as error:
        result = str(error)
    assert isinstance(result, config.Config) or "autoops.toml: " in result
