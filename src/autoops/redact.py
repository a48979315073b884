"""Removes secrets from text that is about to leave the machine.

The time is linear in the length of the text: each pattern has a bounded lookahead or consumes what
it reads. The patterns are compiled on first use, because most processes never need them.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial

MASK = "[redacted]"
MIN_SECRET_LENGTH = 6
"""Masking a shorter secret everywhere would alter ordinary words, and so reveal the secret."""

_PASSWORD = r"(?:pass(?:word|wort|wd|phrase|code)|requirepass|masterauth)"
_DIRECTIVES = (
    *(f"{module}_pass" for module in ("proxy", "fastcgi", "uwsgi", "scgi", "grpc", "memcached")),
    *("ProxyPass", "pass_header", "pass_request_headers", "pass_request_body", "server_tokens"),
    "ServerTokens",
)
"""Directives of nginx and Apache that resemble the name of a secret."""
_NOT_A_DIRECTIVE = "".join(f"(?<!{directive})" for directive in _DIRECTIVES)
_SECRET_NAME = (
    rf"(?:{_PASSWORD}|secret|token|credentials?"
    r"|(?:api|access|account|app|auth|client|encryption|license|master|private|preshared|session"
    r"|signing|subscription|functions|admin|service|consumer|shared|hmac|jwt|webhook|deploy|stripe"
    r"|sendgrid|mailgun|openai|aws)[_-]?key|(?-i:(?<=[a-z])(?:Pass|Pwd)(?![a-z]))"
    r"|(?:(?<![a-z])|(?<=%3F))(?:pass|pwd|pw|psk|auth(?![_-]))"
    r"|(?:ssh|db|root|admin|store|key|user|smtp|mail|ftp|bind)(?:pass|pwd?)"
    r"|sess(?:ion)?_?id|(?-i:_KEY|_SALT)|(?<=[?&])(?:key|sig)|(?<=[?&-])signature)"
    r"(?:[_-]?(?:key|hash|value|\d{1,3})|[_-][a-z]{1,20}){0,3}+"
    # These suffixes name a property of a secret, such as its location, and not its value.
    r"(?<!file)(?<!path)(?<!dir)(?<!url)(?<!name)(?<!user)(?<!type)(?<!count)(?<!length)"
    r"(?<!days)(?<!method)(?<!timeout)(?<!expires)(?<!failed)(?<!error)"
    r"(?<!encryption)(?<!maps)(?<!policy)(?<!ttl)(?<!lifetime)(?<!enabled)(?<!endpoint)"
    rf"{_NOT_A_DIRECTIVE}"
)
_QUOTE = r"""(?:\\{0,3}["'])"""
_QUOTED = r"""\\"(?:(?!\\").)*+(?:\\")?|"(?:\\.|[^"\n])*+"?|'(?:\\.|''|[^'\n])*+'?"""
_UNQUOTED = r"(?:(?![&;,][\w.-]{1,40}=)\S)++"
_LIST = rf"\[ ?(?:{_QUOTED})(?:, ?(?:{_QUOTED})){{0,20}} ?\]"
_VALUE = rf"(?:b(?=[\"']))?(?P<secret>{_QUOTED}|{_LIST}|{_UNQUOTED})"
_ASSIGN = r"[ \t]{0,40}(?:=>|:=|=(?!=)|:(?!:)|%(?:25)?3D)(?:\\n(?= ))?[ \t]{0,40}+"
_HEADER_SEPARATOR = r"""(?:[:=>,(\[\]\\"' \t]|b(?=["'])){1,12}+"""
"""Between a header's name and value, as any language prints a map or a list of pairs."""
_AUTHORIZATION_SCHEME = (
    r"(?:basic|bearer|token|negotiate|ntlm|bot|api-?key|oauth|splunk|ssws|sharedkey|geniekey|dpop)"
)
_LINE_START = r"^[-+]?[ \t]{0,40}+[#;]?[ \t]{0,4}+"
_SKIP_ARGUMENTS = r"\b[^\n]{0,300}?[ \t]"

_UNCONDITIONAL_PATTERNS = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?P<secret>(?s:(?!-----END ).)++)",
    # One line of a private key, without the BEGIN line.
    (
        r"^[-+ \t]{0,20}(?-i:(?=[^a-z\n]{0,60}[a-z])(?=[^A-Z\n]{0,60}[A-Z]))(?!/[a-z]{3,5}/)"
        r"(?P<secret>[a-z0-9+/]{60,76}={0,2})\r?$"
    ),
    r"://[^\s/:]{0,200}:(?!\d{1,5}/)(?P<secret>(?:[^\s@]{1,300}?(?=@))(?:@[^\s/@\"',]{0,100}(?=@)){0,5})",
    # The same, in text that was truncated before the @.
    r"://[^\s/:\[]{0,200}:(?!\d{0,5}[/.…])(?P<secret>[^\s@/]{1,300}?)(?:\.{3}|…)",
    r"://(?P<secret>[\w.%-]{20,300})@",
    r":(?P<secret>[^\s:]{1,100})@(?:tcp|unix)\(",
    (
        r"(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks|hc-ping\.com"
        r"|\.office\.com/webhook\w{0,2})/(?P<secret>[\w/@-]++)"
    ),
    r"/hooks/(?=[a-z]{0,25}\d)(?P<secret>[a-z0-9]{17,}+(?:/\w++)?)",  # Mattermost, Rocket.Chat
    # A scheme with parameters, such as Digest, OAuth or AWS4-HMAC-SHA256.
    (
        rf"authorization(?! \w){_HEADER_SEPARATOR}[a-z][\w-]{{1,30}}"
        r" (?P<secret>[a-z_]{1,30}=[^\s,]{1,300}+, ?\w{1,30}=[^\n]++)"
    ),
    rf"authorization{_HEADER_SEPARATOR}{_AUTHORIZATION_SCHEME} (?P<secret>[\w.~+/=:-]{{6,}}+)",
    rf"authorization: {_AUTHORIZATION_SCHEME} (?P<secret>[\w.~+/=:-]++)",
    # Any other scheme, if what follows has a digit or mixed case, unlike a word in a sentence.
    (
        rf"authorization(?! \w){_HEADER_SEPARATOR}[a-z][\w-]{{1,30}} (?=[\w.~+/=:-]{{0,60}}"
        r"(?-i:\d|[a-z][A-Z]))(?P<secret>[\w.~+/=:-]{8,}+)"
    ),
    rf"authorization{_HEADER_SEPARATOR}digest (?P<secret>[^\n]++)",
    rf"(?<![a-z])cookie(?! \w){_HEADER_SEPARATOR}(?P<secret>[\w.-]{{1,60}}=[^\n\"']++)",
    r"%3A%2F%2F[\w.-]{0,100}%3A(?P<secret>[^\s&@]{1,300}?)%40",
    (
        r"(?:jdbc:oracle:\w{1,10}:|\b(?:sqlplus|sqlldr|rman|expdp|impdp) (?:[\w-]{1,10} ){0,3})"
        rf"[\w$#]{{1,60}}/(?P<secret>{_QUOTED}|[^\s@]++)"
    ),
    (
        r"\b(?:PDO->__construct|new PDO|mysqli(?:_connect|->__construct))"
        rf"\((?:(?:{_QUOTED}), ?){{2}}(?P<secret>{_QUOTED})"
    ),
    r"(?-i:\bAUTH) (?:[\w.-]{1,60} )?(?=\S{0,60}(?-i:\d|[a-z][A-Z]))(?P<secret>\S{6,}+)",
    r"[?&]code=(?P<secret>[\w.~%/+=-]{10,}+)",
    (
        r"\bhtpasswd(?: -\w{1,8}){0,3} -[a-z]{0,5}(?-i:b)\w{0,5}(?: -\w{1,8}){0,3}"
        rf" \S{{1,200}} (?:\S{{1,200}} )?{_VALUE}"
    ),
    rf"\bsnmp[a-z]{{3,10}}{_SKIP_ARGUMENTS}(?-i:-[cAX]) ?{_VALUE}",
    rf"\b(?:mysql|mariadb|7z)[\w-]{{0,20}}{_SKIP_ARGUMENTS}(?-i:-p){_VALUE}",
    rf"\b(?:sshpass|mongo\w{{0,10}}|(?:docker|podman|az) login){_SKIP_ARGUMENTS}(?-i:-p) ?{_VALUE}",
    rf"\b(?:redis|valkey)-cli{_SKIP_ARGUMENTS}-a {_VALUE}",
    rf"\bldap[a-z]{{3,8}}{_SKIP_ARGUMENTS}(?-i:-w) ?{_VALUE}",
    rf"\b(?:ipmitool|sqlcmd|mosquitto_[ps]ub){_SKIP_ARGUMENTS}(?-i:-P) ?{_VALUE}",
    (
        rf"\b(?:curl|smbclient){_SKIP_ARGUMENTS}(?:-u|--user|--proxy-user)[ =]?"
        rf"[^\s:%]{{0,100}}[:%]{_VALUE}"
    ),
    rf"\bidentified (?:with \w{{1,40}} )?by (?P<secret>{_QUOTED})",
    # Oracle also accepts an unquoted password. In lower case, the phrase may be ordinary prose.
    (
        rf"\b(?:(?-i:IDENTIFIED)|(?:(?:create|alter) (?:user|role)|grant)"
        rf"{_SKIP_ARGUMENTS}identified)"
        r" by (?!(?:password|values) \\?[\"']|random password)"
        r"(?P<secret>[^\s;\"'\\][^\s;\"']*+)"
    ),
    rf"{_QUOTE}auth{_QUOTE} (?:(?:{_QUOTED}) )?(?P<secret>{_QUOTED})",  # Redis MONITOR
    (
        rf"\brabbitmqctl{_SKIP_ARGUMENTS}(?:add_user|change_password|authenticate_user)"
        rf" \S{{1,200}} {_VALUE}"
    ),
    rf"\bset password for \S{{1,200}} ?= ?(?P<secret>{_QUOTED})",
    r"\b(?:user|setuser) \S{1,100} (?:on|off) (?:\S{1,100} ){0,5}?>(?P<secret>\S++)",  # a Redis ACL
    r"\becho [\"']?[\w.-]{1,40}:(?P<secret>[^\s\"'|]{1,200}+)[\"']? ?\| ?(?:sudo )?chpasswd",
    rf"<[\w:-]{{0,30}}?{_SECRET_NAME}>(?P<secret>[^<\n]{{1,2000}}+)</",
    (
        r"(?<![\w-])(?-i:(?P<secret>(?:sk-(?:ant-|proj-)?|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_"
        r"|glpat-|xox[abeprs]-|xapp-|AIza|ya29\.|npm_|pypi-|hf_|hvs\.|dop_v1_|whsec_|tskey-|SG\."
        r"|AGE-SECRET-KEY-)(?=[\w.-]{0,60}[\dA-Z])[\w-][\w.-]{19,}+|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
        r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+))"
    ),
    r"(?<!\d)(?P<secret>\d{8,10}:AA[\w-]{30,}+)",
    r"(?P<secret>\$(?:[156y]|2[abxy]|apr1|argon2\w{1,2})\$[\w./$=,+]{20,}+)",
)
# These patterns can also match prose, so `_is_false_positive` filters their matches.
_HEURISTIC_PATTERNS = (
    rf"""{_LINE_START}[\w.-]{{0,60}}?{_PASSWORD}(?: = |: )(?P<secret>[^\s"'][^\r\n]*+)""",
    rf"(?P<name>{_SECRET_NAME}){_QUOTE}?\]?(?P<sign>{_ASSIGN}){_VALUE}",
    # The name and the value are two fields: {"name": "DB_PASSWORD", "value": "x"}, or XML or YAML.
    (
        rf"(?:name|key){_QUOTE}?{_ASSIGN}{_QUOTE}?[\w.:/-]{{0,60}}?{_SECRET_NAME}{_QUOTE}?"
        r"[-+,\s]{1,60}+"
        rf"(?:{_QUOTE}?type{_QUOTE}?{_ASSIGN}\S{{1,30}}?,\s{{0,60}}+)?"
        rf"{_QUOTE}?(?:parameter)?value{_QUOTE}?{_ASSIGN}{_VALUE}"
    ),
    (
        rf"value{_QUOTE}?{_ASSIGN}(?P<secret>\"[^\"\n]{{1,300}}+\"|'[^'\n]{{1,300}}+')[,\s]{{1,20}}+"
        rf"{_QUOTE}?(?:name|key){_QUOTE}?{_ASSIGN}{_QUOTE}[\w.:-]{{0,60}}?{_SECRET_NAME}{_QUOTE}"
    ),
    rf"""name=["'][\w.:-]{{0,60}}?{_SECRET_NAME}["']>(?P<secret>[^<\n]{{1,2000}}+)</""",
    rf"{_SECRET_NAME}</(?:name|key)>\s{{0,60}}+<(?:value|string)>(?P<secret>[^<\n]{{1,2000}}+)</",
    # Directives of nginx, Apache and Docker that set a variable or a header.
    (
        r"\b(?:(?:fastcgi|uwsgi|scgi)_param|proxy_set_header|SetEnv|(?-i:ENV)|set(?= \$))"
        rf"[ \t]{{1,40}}+[$\w-]{{0,60}}?{_SECRET_NAME}[ \t]{{1,40}}+(?!\"?\$)"
        rf"(?P<secret>{_QUOTED}|[^\s;]++)"
    ),
    rf"authorization{_QUOTE}?{_ASSIGN}{_QUOTE}?(?P<secret>[\w.~+/=-]{{16,}}+)",
    (
        rf"(?<![\w-])--?[\w-]{{0,30}}?{_SECRET_NAME}(?<!stdin)"
        rf"(?:[ \t]{{1,4}}|{_QUOTE}, ?)(?!-){_VALUE}"
    ),
    rf"[(\[] ?{_QUOTE}\w{{0,30}}?{_SECRET_NAME}{_QUOTE}, ?(?P<secret>{_QUOTED})",
    rf"{_PASSWORD}[ \t]{{1,4}}(?=[\"'])(?P<secret>{_QUOTED})",
    (
        rf"{_LINE_START}[\w.-]{{0,60}}?(?:{_PASSWORD}|_pass|secret){_NOT_A_DIRECTIVE}"
        r"[ \t]{1,40}(?P<secret>\S++)\r?$"
    ),
    (
        rf"(?:(?P<name>{_SECRET_NAME})|\bbearer)(?P<sign> (?:is |was )?)(?!/)(?=[^\s\d]{{0,60}}\d)"
        r"(?=[^\sa-z]{0,60}[a-z])(?P<secret>[^\s=]{7,}+(?!=[^=\s])=*+)"
    ),
    r"\bbearer (?P<secret>[\w.~+/=-]{16,}+)",
)
_NON_SECRET_WORD = (
    r"(?:yes|no|true|false|on|off|none|null|nil|unset|empty|ok|not|is|was|the|such|cannot|can't"
    r"|failed|failure|invalid|incorrect|wrong|missing|required|expired|changed|updated|unchanged"
    r"|denied|accepted|rejected|reset|mismatch|error|password|authentication|permission|user"
    r"|files|systemd|compat|all|amd64|arm64|armhf|i386)?"  # nsswitch.conf, and "passwd:amd64"
)


def redact(text: str, known_secrets: Iterable[str] = ()) -> str:
    """Mask every match of a secret pattern, and every occurrence of one of `known_secrets`."""
    for secret in sorted(known_secrets, key=len, reverse=True):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK)
    for rule, is_unconditional in _compile_rules():
        text = rule.sub(partial(_mask_match, is_unconditional=is_unconditional), text)
    return text


def find_secrets(text: str) -> Iterator[str]:
    """Yield the secrets that the patterns find in `text`."""
    return (text[start:end].strip("\"'") for start, end in find_secret_spans(text))


def find_secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each secret in `text`, including its quotes."""
    for rule, is_unconditional in _compile_rules():
        for match in rule.finditer(text):
            if is_unconditional or not _is_false_positive(match):
                yield match.span("secret")


def is_secret_name(key: str) -> bool:
    return bool(re.search(rf"(?:{_SECRET_NAME}|authorization)$", key[-100:], re.IGNORECASE))


@cache
def _compile_rules() -> list[tuple[re.Pattern[str], bool]]:
    flags = re.IGNORECASE | re.MULTILINE
    return [
        (re.compile(rule, flags), rule in _UNCONDITIONAL_PATTERNS)
        for rule in (*_UNCONDITIONAL_PATTERNS, *_HEURISTIC_PATTERNS)
    ]


def _mask_match(match: re.Match[str], *, is_unconditional: bool) -> str:
    if match["secret"].startswith(MASK + " ") or (
        not is_unconditional and _is_false_positive(match)
    ):
        return match[0]
    start, end = (offset - match.start() for offset in match.span("secret"))
    quote = re.match(_QUOTE, match["secret"])
    quote_text = quote[0] if quote else ""
    return f"{match[0][:start]}{quote_text}{MASK}{quote_text}{match[0][end:]}"


def _is_false_positive(match: re.Match[str]) -> bool:
    value, groups = match["secret"], match.groupdict()
    words = [word.strip("\"'.,;:!()}") for word in value[:200].lower().split()[:2]]
    if all(re.fullmatch(_NON_SECRET_WORD, word) for word in words):
        return True
    if not (name := groups.get("name")):
        return False
    if name == "PWD" and value.startswith("/"):  # the working directory, as sudo logs it
        return True
    # A path followed by a message, such as "/etc/passwd: changed".
    preceding_text = match.string[max(0, match.start() - 100) : match.start()]
    path_match = re.search(r"(?:/|\b[A-Za-z]:\\)[\w.\\-]*\Z", preceding_text)
    return (
        bool(path_match)
        and groups["sign"] in (": ", " ")
        and not re.search(r"[a-z]\d|\d[a-z]", value)
    )
