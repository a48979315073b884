"""Groups tokens into statements and checks, and records what became of each statement."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum

from autoops.admin.monit.tokens import ELLIPSIS, Token
from autoops.redact import redact

ANY = "(?s:.*)"
"""The pattern that matches every token, including a value."""
INTEGER = "[0-9]{1,15}"
NUMBER = rf"{INTEGER}(?:\.[0-9]{{1,9}})?"

_NOISE_KEYWORD = re.compile(
    "is|as|are|for|via|on|only|with|within|without|programs?|and|has|using|use|the|to|sum|than"
    "|usage|was|times|but|of|or|does|per|in|last|rate|capacity|options?"
)
_STATEMENT_KEYWORD = re.compile(
    "set|check|if|depends?|group|mode|onreboot|every|alert|noalert|ignore"
)
PROGRAM_KEYWORDS = ("start", "stop", "restart")
_MAX_TOKEN_COUNT = 500
_MAX_EXCERPT_LENGTH = 120


class Outcome(StrEnum):
    CONVERTED = "converted"
    APPROXIMATED = "approximated"
    NOT_CONVERTED = "not converted"


class UnsupportedError(Exception):
    """A statement has no equivalent. The message is the reason."""


@dataclass(eq=False)
class Statement:
    tokens: list[Token]
    remaining_tokens: list[Token]
    """The tokens that no converter has taken yet, without noise keywords."""
    outcome: Outcome | None = None
    """None until a converter has handled the statement."""
    reasons: list[str] = field(default_factory=list)
    check_name: str = ""

    @property
    def keyword(self) -> str:
        return self.tokens[0].keyword

    def has_keyword(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, token.keyword) for token in self.remaining_tokens)

    def take_tokens(self, *patterns: str) -> list[str]:
        """Remove the first run of tokens whose keywords match `patterns`, and return its texts."""
        for index in range(len(self.remaining_tokens) - len(patterns) + 1):
            tokens = self.remaining_tokens[index : index + len(patterns)]
            if all(map(re.fullmatch, patterns, (token.keyword for token in tokens), strict=True)):
                del self.remaining_tokens[index : index + len(patterns)]
                return [token.text for token in tokens]
        return []

    def take_value(self, *patterns: str) -> str:
        """Remove the keywords that match `patterns` and the next token. Return its text, or ""."""
        return "".join(self.take_tokens(*patterns, ANY)[-1:])

    def take_timeout(self) -> int | None:
        texts = self.take_tokens("timeout", INTEGER, "seconds?|s")
        return int(texts[1]) if texts else None

    def add_note(self, reason: str) -> None:
        """Record a difference between the statement and its conversion."""
        if self.outcome is not Outcome.NOT_CONVERTED:
            self.outcome = Outcome.APPROXIMATED
            self.reasons.append(reason)

    def reject(self, reason: str) -> None:
        if self.outcome is not Outcome.NOT_CONVERTED:
            self.outcome, self.reasons = Outcome.NOT_CONVERTED, []
        self.reasons.append(reason)

    @contextmanager
    def record_outcome(self) -> Iterator[None]:
        """Mark the statement as converted, unless the block raises `UnsupportedError`."""
        try:
            yield
        except UnsupportedError as error:
            self.reject(str(error))
        self.outcome = self.outcome or Outcome.CONVERTED

    def finalize_outcome(self) -> Outcome:
        """Return the outcome, after recording whatever no converter has handled."""
        if self.outcome is None:
            self.reject("autoops has no equivalent")
        elif self.remaining_tokens:
            self.add_note(f"ignored: {self._format_tokens(self.remaining_tokens)}")
        return self.outcome or Outcome.NOT_CONVERTED

    def format_excerpt(self) -> str:
        """Return the start of the statement, without secrets."""
        if self.keyword == "set" or not _STATEMENT_KEYWORD.fullmatch(self.keyword):
            is_program = self.keyword in (*PROGRAM_KEYWORDS, "not")
            return self._format_tokens(self.tokens if is_program else self.tokens[:2])
        return self._format_tokens(self.tokens)

    def _format_tokens(self, tokens: Sequence[Token]) -> str:
        text = redact(" ".join(token.display_text for token in tokens)[:1000])
        return text if len(text) <= _MAX_EXCERPT_LENGTH else text[:_MAX_EXCERPT_LENGTH] + ELLIPSIS


@dataclass
class Check:
    """A `check` statement and the statements that belong to it."""

    kind: str
    name: str
    header: Statement
    body: list[Statement] = field(default_factory=list)
    is_passive: bool = False

    def find_statements(self, *keywords: str) -> list[Statement]:
        return [statement for statement in self.body if statement.keyword in keywords]


def split_statements(tokens: Sequence[Token]) -> list[Statement]:
    """Split at each keyword that starts a statement. The format is free, so lines do not matter."""
    statements: list[Statement] = []
    for index, token in enumerate(tokens):
        if (
            not statements
            or len(statements[-1].tokens) == _MAX_TOKEN_COUNT
            or _starts_statement(tokens, index)
        ):
            statements.append(Statement([token], []))
            continue
        statements[-1].tokens.append(token)
        if not _NOISE_KEYWORD.fullmatch(token.keyword):
            statements[-1].remaining_tokens.append(token)
    return statements


def group_checks(statements: Sequence[Statement]) -> list[Check]:
    checks: list[Check] = []
    for statement in statements:
        if statement.keyword == "check" and len(statement.tokens) > 2:
            kind, name = statement.tokens[1:3]
            statement.remaining_tokens = [
                token for token in statement.remaining_tokens if token not in (kind, name)
            ]
            checks.append(Check(kind.keyword, name.text, statement))
        elif checks and statement.keyword != "set":
            statement.check_name = checks[-1].name
            checks[-1].body.append(statement)
    return checks


def _starts_statement(tokens: Sequence[Token], index: int) -> bool:
    keyword, previous_keyword = tokens[index].keyword, tokens[index - 1].keyword
    next_tokens = tokens[index + 1 : index + 4]
    if previous_keyword in ("then", "else", "set", "repeat"):
        return False
    if keyword in PROGRAM_KEYWORDS:
        values = [token for token in next_tokens if token.keyword not in ("program", "=")]
        return bool(values) and values[0].keyword[:1] in ("", "/")
    if keyword == "not":
        return bool(next_tokens) and next_tokens[0].keyword == "every"
    if keyword == "every" and previous_keyword == "not":
        return False
    return bool(_STATEMENT_KEYWORD.fullmatch(keyword))
