"""The environment variables that configure proxies and trusted certificates."""

import re


def is_network_variable(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)(HTTPS?|ALL|NO)_PROXY|.*_CA_BUNDLE|SSL_CERT_(FILE|DIR)", name))
