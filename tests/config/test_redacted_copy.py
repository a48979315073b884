import json
import random
import string
import tomllib
from pathlib import Path

import pytest

from autoops.config import parse
from autoops.config.redacted_copy import list_placeholder_lines, redact_config

CONFIG_PATH = Path("autoops.toml").absolute()
SERVICE = "[[service]]\nname = 'app'\n"
BACKUP = "[[backup]]\nname = 'site'\n"
SECRET_TEMPLATES = [
    "[notify]\nurls = ['ntfy://SECRET', 'ntfy://SECRET/b']",
    "notify = { URLs = ['''json://host/SECRET'''] }",
    "[['notify'.receiver]]\n'url' = 'tgram://SECRET'\n[[notify.receiver]]\nurl = 'tgram://b'",
    "notify.heartbeat = 'https://example.org/SECRET'",
    SERVICE + "command = ['app']\nenv = { COLOR = 'SECRET' }",
    SERVICE + "command = ['app']\n[service.env]\n\"A.B\" = '''\nfirst\nSECRET'''",
    SERVICE + "command = ['app', 'SECRET']\nenv.DB_PASSWORD = 'SECRET'",
    SERVICE + "probe = 'http://127.0.0.1/health?k=SECRET'",
    SERVICE + "probe_command = ['redis-cli', '-a', 'SECRET', 'ping']",
    SERVICE + "probe-command = ['mysqladmin', '-pSECRET', 'ping']",
    SERVICE + "command = ['app', '--password=two SECRET']",
    SERVICE + "command = [\n  'app', # first\n  '--api-key',\n  'two SECRET',\n]",
    SERVICE + "command = ['sh', '-c', 'PGPASSWORD=SECRET psql']",
    SERVICE + "command = ['app', 'postgresql://shop:SECRET@db/shop']",
    SERVICE + "command = ['curl', 'https://ntfy.example.org/SECRET']",
    SERVICE + "command = ['apprise', 'pover://SECRET']",
    "[[check]]\nname = 'db'\ncommand = ['check_mysql', '-u', 'nagios', '-p', 'SECRET']",
    "[[check]]\nname = 'web'\ncommand = ['check_http', '-a', 'ann:SECRET']",
    "[[check]]\nname = 'switch'\ncommand = ['check_snmp', '-H', 'sw', '-C', 'SECRET']",
    BACKUP + "sources = ['a']\nrestic = 'rest:https://ann:SECRET@example.org/repo'",
    BACKUP + "databases = ['mysql://ann:SECRET@db/shop']\ndestination = 'b'",
    BACKUP + "databases = ['postgresql://db/shop?password=SECRET']\ndestination = 'b'",
    "# SECRET is the password of the router",
    "mode = 'watch' # root pw SECRET",
    "# urls = ['ntfy://SECRET']",
    "# COLOR = 'SECRET'",
    "# command = ['redis-cli', '-a', 'SECRET']",
]
CONFIG_WITHOUT_SECRETS = """\
# The shop. Ask Ann before a restart.\r
mode   =   "watch"  # until March

[[service]]
name = 'postgresql@15-main'
probe = "http://127.0.0.1:8080/health"
command = ["/opt/python311x64/bin/python3", "-p", "8080", "shop-web-1", "--config", "/etc/a.conf"]

[[check]]
name = "load"
command = ["sh", "-c", "mkdir -p /tmp/a && curl http://127.0.0.1/status | grep '#' -c"]

[[backup]]
name = "db"
databases = ["postgresql://shop@db:5432/shop?sslmode=require", "mysql://db/blog?ssl"]
restic = "s3:https://s3.example.org/backups2027"
password_file = "/etc/autoops/restic-password"
"""


def redact_text(text, encoding="utf-8"):
    redacted_text = redact_config(text.encode(encoding), CONFIG_PATH)
    parse(redacted_text.encode(), CONFIG_PATH)
    return redacted_text


@pytest.mark.parametrize("template", SECRET_TEMPLATES)
def test_redact_config_removes_secret_and_result_loads(template):
    redacted_text = redact_text(template.replace("SECRET", "swordfish"))

    assert "swordfish" not in redacted_text
    assert bool(list_placeholder_lines(redacted_text)) != ("[redacted]" in redacted_text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_redact_config_without_secrets_preserves_text(encoding):
    assert redact_text(CONFIG_WITHOUT_SECRETS, encoding) == CONFIG_WITHOUT_SECRETS


def test_redact_config_with_common_word_as_password_preserves_names():
    text = "[[service]]\nname = 'postgresql'\ncommand = ['db']\nenv.PASSWORD = 'postgres'\n"

    assert redact_text(text) == text.replace("'postgres'", '"REDACTED"')


def test_redact_config_with_random_values_replaces_only_secrets():
    generator = random.Random(1)
    for _ in range(100):
        value = "x" + "".join(generator.choices(string.punctuation + " \né", k=12))
        literal = json.dumps(value)
        text = f"{SERVICE}command = ['app', '--token', {literal}]\nenv.A = {literal}\nuser = 'ann'"

        [service] = tomllib.loads(redact_text(text))["service"]

        assert service["command"] == ["app", "--token", "REDACTED"]
        assert (service["env"], service["user"]) == ({"A": "REDACTED"}, "ann")
