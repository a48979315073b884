"""RE2 patterns that match every line that `extract_error` accepts, and few others."""

# JSON escapes the separator before a word, and the quotes and spaces of JSON nested in a string.
_WORD_START = r"(?:\b|\\[bfnrt]|\\u....)"
_QUOTE, _SPACE = r'\\*"', r"(?:\s|\\+[nrt])*"
_COLON = f"{_QUOTE}{_SPACE}:{_SPACE}"

CANDIDATE_PATTERNS = (
    rf"(?i:{_WORD_START}(?:err|eror|fata|crit|severe|emerg|alert|d?panic|fail\b|ftl|pnc))",
    r"Error|Exception|Unhandled exception|Traceback \(|terminate called",
    rf"{_WORD_START}(?:[EF]\d{{4}}(?:\d{{4}})? |[EF]! )|\[ *[EFC] *\]",
    r"(?:<|\\u003[cC])\d{1,3}(?:>|\\u003[eE])",
    rf'(?i:"(?:level|levelname|severity){_COLON}(?:[56]0|-?[0-4]\b)|"priority{_COLON}{_QUOTE}[0-3])',
    rf'"[sS]{_COLON}{_QUOTE}[EF]',
    r"\\u00(?:[014-7]|2[^6]|3[^ceCE])",  # escaped ASCII, except the & < > that Go always escapes
)
