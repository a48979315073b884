"""Keeps a chat service from interpreting text, such as a log line, as mentions or markup."""

import re

_ZERO_WIDTH_SPACE = "\u200b"
_MARKUP_PATTERN = re.compile(
    r"""
    (?<![^\W_])@(?=\S)                              # @name, but not postgresql@15-main
    | @(?=(?:everyone|here|all|channel|room)\b)
    | \](?=\()                                      # [text](url)
    | <(?=[!@\#/:a-z])                              # <!channel>, <@id>, <url|text>, <at>
    | \(met(?=\))                                   # (met)all(met), on Kook
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_~|\[\]<>#]")


def neutralize_markup(text: str) -> str:
    """Insert a zero-width space into each mention, link and tag. This works in every dialect."""
    return _MARKUP_PATTERN.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
