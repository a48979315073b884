"""The URLs in `[[backup]] databases`."""

import random
from pathlib import Path
from urllib.parse import quote

import pytest

from autoops.config import parse
from autoops.config.databases import DatabaseUrl, parse_database_url
from autoops.config.secrets import collect_secrets
from autoops.errors import ConfigError


def parse_job(url):
    toml = f'[[backup]]\nname = "db"\ndestination = "out"\ndatabases = ["{url}"]'
    return parse(toml.encode(), Path("autoops.toml").absolute())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql:///shop", DatabaseUrl("postgresql", "shop")),
        (" Postgres://:5433 ", DatabaseUrl("postgresql", port="5433")),
        ("mariadb://u:p@s#s@[::1]:1/a b", DatabaseUrl("mysql", "a b", "::1", "1", "u", "p@s#s")),
        ("mysql:///a?socket=/run/my.sock", DatabaseUrl("mysql", "a", "/run/my.sock")),
        (
            "postgresql://%2Ftmp/a?sslmode=require&password=x%26",
            DatabaseUrl(
                "postgresql", "a", "/tmp", password="x&", options=(("sslmode", "require"),)
            ),
        ),
    ],
)
def test_parse_database_url_valid_text_returns_fields(text, expected):
    assert tuple(parse_database_url(text)) == tuple(expected)


def test_parse_database_url_encoded_fields_round_trip():
    generator = random.Random(1)
    for _ in range(200):
        user, password, name = ("".join(generator.choices("a:/@?#%& ü", k=6)) for _ in range(3))
        text = "mysql://{}:{}@db/{}".format(*(quote(v, safe="") for v in (user, password, name)))
        url = parse_database_url(text)
        assert (url.user, url.password, str(url)) == (user, password, f"mysql://db/{name}")


@pytest.mark.parametrize(
    "url",
    [
        "shop",
        "redis://u:hunter22@db/0",
        "mysql://u:hunter22/x@db/shop",
        "mysql://u:1/hunter22@db/shop",
        "mysql://u:hunter22@db:99999/shop",
        "postgresql://db/shop?sslpassword=hunter22",
        "postgresql://db/a%00",
    ],
)
def test_parse_invalid_url_names_it_without_password(url):
    with pytest.raises(ConfigError, match="URL 1 in databases") as error:
        parse_job(url)
    assert "hunter22" not in str(error.value)


def test_collect_secrets_database_url_includes_password():
    assert "p/ss-word" in collect_secrets(parse_job("mysql://u:p%2Fss-word@db/shop"))
