"""The lines here are invented in each format's layout, and model-labelled."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoops.config.logs import LogConfig
from autoops.tools.logs.error_events import extract_error
from autoops.tools.logs.match_window import extract_line_pattern
from autoops.tools.logs.matcher import LineMatcher

# Each layout, its level names for error or worse, and its lower level names.
LOG_FORMATS = [
    ("2025-03-04 10:11:12,345 {} [main] com.shop.Cart - {}", "ERROR FATAL", "INFO WARN DEBUG"),
    ("10:11:12.345 [http-nio-8080-exec-1] {} c.s.Cart - {}", "ERROR", "INFO WARN TRACE"),
    ("2025-03-04T10:11:12.345Z {} 812 --- [shop] [  main] c.s.Cart : {}", "ERROR", "INFO WARN"),
    ("[2025-03-04T10:11:12,345][{:5}][o.e.b.Bootstrap] [node-1] {}", "ERROR", "INFO WARN"),
    ("04-Mar-2025 10:11:12.345 {} [main] org.apache.Catalina.start {}", "SEVERE", "INFO FINE"),
    ("[10:11:12] [Server thread/{}]: {}", "ERROR", "INFO"),
    ("2025-03-04 10:11:12 web shop worker {} {}", "ERROR", "INFO"),
    ("2025-03-04 10:11:12 | web | shop | cart | {} | {}", "ERROR error", "INFO info"),
    ("2025-03-04T10:11:12Z {} cartd {}", "error fatal", "info"),
    ('2025-03-04 10:11:12 UTC,"a","b",8,"c,d",e,1,"",,3/2,0,{},42P01,"{}"', "ERROR FATAL", "LOG"),
    ('{{"record":{{"level":{{"name":"{}"}},"message":"{}"}}}}', "ERROR", "INFO"),
    ('{{"reqId":"x","level":{},"message":"{}"}}', "3 4", "1 2"),
    (r'{{"log":"10:11:12\t{}\t{}\n","stream":"stderr"}}', "ERROR", "INFO"),
    (r'{{"log":"\u001b[31m{}\u001b[0m {}\n","stream":"stderr"}}', "ERR", "INF"),
    ("{}:root:{}", "ERROR CRITICAL", "INFO WARNING"),
    ("2025-03-04 10:11:12,345 - shop - {} - {}", "ERROR CRITICAL", "INFO WARNING"),
    ("2025-03-04 10:11:12,345:{}:shop:{}", "ERROR", "INFO"),
    ("2025-03-04 10:11:12,345 shop.errors {} {}", "ERROR", "INFO"),
    ("[2025-03-04 10:11:12,345] {} in app: {}", "ERROR", "INFO"),
    ("[2025-03-04 10:11:12 +0000] [812] [{}] {}", "ERROR CRITICAL", "INFO"),
    ("[2025-03-04 10:11:12,345: {}/ForkPoolWorker-1] {}", "ERROR", "INFO"),
    ("2025-03-04 10:11:12.345 | {:8} | shop:pay:12 - {}", "ERROR", "INFO SUCCESS"),
    ("2025-03-04 10:11:12 [{:9}] {}", "error critical", "info warning"),
    ("{}:     {}", "ERROR", "INFO"),
    ("2025/03/04 10:11:12 [{}] 812#812: *5 {}", "error crit alert emerg", "warn notice info"),
    ("nginx: [{}] {}", "emerg", "warn"),
    ("[Tue Mar 04 10:11:12.345678 2025] [proxy:{}] [pid 8:tid 9] {}", "error crit", "warn notice"),
    ("[Tue Mar 04 10:11:12 2025] [{}] [client 192.0.2.1] {}", "error", "notice"),
    ('time="2025-03-04T10:11:12Z" level={} msg="{}"', "error fatal panic", "info warning"),
    ('ts=2025-03-04T10:11:12Z msg="{1}" lvl={0}', "eror crit", "info dbug"),
    ('time=2025-03-04T10:11:12Z level={} msg="{}"', "ERROR", "INFO"),
    ("{}[0012] {}", "ERRO FATA", "INFO WARN"),
    ("10:11AM {} {}", "ERR FTL PNC", "INF WRN"),
    ("2025-03-04T10:11:12.345Z\t{}\tshop/pay.go:12\t{}", "error ERROR dpanic", "info INFO"),
    ("2025-03-04T10:11:12Z {}! [outputs.file] {}", "E", "I W"),
    ("{}0304 10:11:12.345678     812 pay.go:12] {}", "E F", "I W"),
    ("{}20250304 10:11:12.345678 812 pay.cc:12] {}", "E", "I"),
    ("Mar  4 10:11:12 web shop[812]: {}: {}", "error ERROR fatal", "info warning"),
    ("2025-03-04T10:11:12.345+00:00 web shop: [{}] {}", "ERROR", "INFO"),
    ('Mar  4 10:11:12 web dockerd[812]: level={} msg="{}"', "error", "info"),
    ("Mar  4 10:11:12 web NetworkManager[812]: <{}> [174.12] {}", "error", "info warn"),
    ("Mar  4 10:11:12 web daemon.{} shop[812]: {}", "err crit", "info notice"),
    ("<{}>1 2025-03-04T10:11:12Z web shop 812 - - {}", "11 2 131", "14 30 132"),
    ("2025-03-04 10:11:12.345 UTC [812] {}:  {}", "ERROR FATAL PANIC", "LOG STATEMENT DETAIL"),
    ("2025-03-04 10:11:12.345 CEST [812] shop@orders {}:  {}", "ERROR", "LOG HINT"),
    ("2025-03-04T10:11:12.345678Z 0 [{}] [MY-010119] [Server] {}", "ERROR", "Warning Note System"),
    ("[04-Mar-2025 10:11:12 UTC] PHP {}:  {}", "Fatal\xa0error Parse\xa0error", "Warning Notice"),
    ("[2025-03-04 10:11:12] production.{}: {}", "ERROR EMERGENCY", "INFO"),
    ("{}: Shop.Cart[0] {}", "fail crit", "info warn dbug"),
    ("[10:11:12 {}] {}", "ERR FTL", "INF WRN"),
    ("2025-03-04 10:11:12.345 +00:00 [{}] {}", "ERR Error", "INF Information"),
    ("2025-03-04 10:11:12.3456|{}|Shop.Cart|{}", "ERROR Error", "INFO Info"),
    ("2025-03-04 10:11:12, {:20} CBS    {}", "Error", "Info"),
    ("{0[0]}, [2025-03-04T10:11:12.345 #812] {0} -- : {1}", "ERROR FATAL", "INFO WARN"),
    ("[2025-03-04T10:11:12Z {:5} shop::cart] {}", "ERROR", "INFO WARN"),
    ("2025-03-04T10:11:12.345Z {} shop::cart: {}", "ERROR", "INFO"),
    ("2025-03-04T10:11:12.345Z {}: {}", "error", "info"),
    ("2025-03-04T10:11:12.345Z stderr F 2025-03-04 10:11:12 {} {}", "ERROR", "INFO"),
    ('{{"msg":"{1}","level":"{0}"}}', "error ERROR fatal", "info warn"),
    ('{{"level":{},"time":1741083072,"msg":"{}"}}', "50 60", "30 40"),
    ('{{"severity": "{}", "message": "{}"}}', "ERROR CRITICAL", "INFO"),
    ('{{"@t":"2025-03-04T10:11:12Z","@mt":"{1}","@l":"{0}"}}', "Error Fatal", "Warning"),
    ('{{"log":{{"level":"{}"}},"message":"{}"}}', "error", "info"),
    ('{{"log":"{} {}\\n","stream":"stderr"}}', "ERROR", "INFO"),
    ('{{"t":{{"$date":"2025-03-04"}},"s":"{}",  "c":"NETWORK","msg":"{}"}}', "E F", "I W"),
    ('{{"version":"1.1","short_message":"{1}","level":{0}}}', "3 0", "6"),
    ('2025-03-04T10:11:12Z stdout F {{"level":"{}","msg":"{}"}}', "error", "info"),
]
MISLEADING_MESSAGES = [
    "ERROR: quoted from upstream",
    "[error] is the name of a template",
    "set level=error for the driver",
    "GET /errors/FATAL?level=error 200",
    "0 errors, no fatal error: fine",
]
LINES_WITHOUT_LEVEL = [
    '192.0.2.1 - - [04/Mar/2025:10:11:12 +0000] "GET /error?level=error HTTP/1.1" 200 5 "ERROR"',
    "Mar  4 10:11:12 web shop[812]: a customer searched for ERROR codes",
    "Mar  4 10:11:12 web systemd[1]: Started Process error reports.",
    "2025-03-04 10:11:12 error count is 0",
    "2025-03-04 10:11:12 finished without error: all good",
    "2025-03-04 10:11:12 GET https://example.org/ERROR 200",
    "2025-03-04 10:11:12 [error-reporter] started",
    "2025-03-04 10:11:12 ERROR_LIMIT=5 loaded",
    "2025-03-04 10:11:12 rotated error.log",
    "2025-03-04 10:11:12 GET /find?filter[error]=1 200",
    "2025-03-04 10:11:12 192.0.2.1 GET /find level=error 443 200",
    "2025-03-04 10:11:12 served /find?q=[ERROR]",
    "2025-03-04 10:11:12 customer searched ERROR codes",
    "\tat com.shop.Error.raise(Error.java:12)",
    '    raise ValueError("ERROR")',
    '{"msg":"done","error":null,"request":{"level":"error"}}',
    '{"level":"info","child":{"level":"error"}}',
]


def is_counted(line):
    return bool(LineMatcher(LogConfig()).match_lines(line.encode() + b"\n"))


@pytest.mark.parametrize(("line_format", "error_levels", "non_error_levels"), LOG_FORMATS)
def test_matcher_uses_level_regardless_of_message(line_format, error_levels, non_error_levels):
    def format_lines(levels, messages):
        names = [name.replace("\xa0", " ") for name in levels.split(" ")]
        return [line_format.format(name, message) for name in names for message in messages]

    assert [
        line
        for line in format_lines(error_levels, ["no route", "INFO lost"])
        if not is_counted(line)
    ] == []
    assert [
        line for line in format_lines(non_error_levels, MISLEADING_MESSAGES) if is_counted(line)
    ] == []


@pytest.mark.parametrize("line", LINES_WITHOUT_LEVEL)
def test_matcher_ignores_level_word_in_message(line):
    assert not is_counted(line)


def test_matcher_finds_level_after_long_json_field():
    assert is_counted(json.dumps({"stack": "x" * 20_000, "level": "error"}))


FRAGMENTS = st.sampled_from(
    [
        *'[]{}"\\:=<>|,.!?_ \t13éEF',
        *("ERROR", "error", "fail", "FAIL", "dpanic", "info", "level", "level=", "log", "<3>"),
        *("0304 10:11", "2025-03-04T10:11:12Z ", "\x1b[31m", "TypeError", "Exception"),
        *("thread 'a' panicked at ", "Traceback (most recent call last):"),
        *("Unhandled exception.", "a.b."),
    ]
)
TEXT_LINES = st.lists(FRAGMENTS, max_size=6).map("".join)
JSON_LINES = st.builds(
    lambda fields, colon: json.dumps(fields, separators=(",", colon)),
    st.dictionaries(
        st.sampled_from(
            ["level", "LEVEL", "s", "S", "priority", "reqId", "short_message", "record"]
        ),
        st.sampled_from([0, 3, 4, 50, -1, False, "E", "3", "fail", {"level": {"name": "Fatal"}}]),
    ),
    st.sampled_from([":", " : ", ":\t"]),
)


def wrap_in_docker_record(text):
    record = json.dumps({"log": f"{text}\n", "stream": "stderr"})
    return record.replace("<", r"\u003c").replace(">", r"\u003e")


@settings(max_examples=500, derandomize=True)
@given(
    TEXT_LINES | JSON_LINES,
    st.sampled_from(
        [
            str,
            wrap_in_docker_record,
            lambda text: wrap_in_docker_record(text).replace("RR", r"\u0052R"),
            "2025-03-04T10:11:12Z stderr F {}".format,
            "Mar  4 10:11:12 web shop[812]: {}".format,
        ]
    ),
)
def test_prefilter_accepts_every_line_that_parser_accepts(text, wrap):
    line = wrap(text)
    assert is_counted(line) == bool(extract_error(line, (), ()))


def test_line_pattern_ignores_timestamps_and_ids():
    assert extract_line_pattern(
        "Mar 31 23:59:59 ERROR 10.0.0.1:80 'ann' 550e8400-e29b-41d4-a716-446655440000 in 5ms"
    ) == extract_line_pattern(
        "Apr  1 00:00:01 ERROR 10.2.3.44:8080 'bo' abcdefab-cdef-4bcd-aaaa-0123456789ab in 120ms"
    )
