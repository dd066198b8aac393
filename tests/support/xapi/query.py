# SPDX-License-Identifier: Apache-2.0
"""The expressions that ``get_all_records_where`` takes."""

from __future__ import annotations

import collections
from collections.abc import Callable
import re

from tests.support.xapi.database import Record, Refusal

Test = Callable[[Record], bool]

_TOKEN = re.compile(r'"[^"]*"|\w+|\S')


def parse(expression: str) -> Test:
    tokens = collections.deque(_TOKEN.findall(expression))
    try:
        test = _expression(tokens)
        if tokens:
            raise ValueError
    except (IndexError, ValueError):
        raise Refusal("INVALID_VALUE", expression, "syntax error") from None
    return test


def _expression(tokens: collections.deque[str]) -> Test:
    """``and`` and ``or`` rank alike, and ``not`` takes all that follows."""
    test = _term(tokens)
    while tokens and tokens[0] in ("and", "or"):
        test = _joined(test, tokens.popleft(), _term(tokens))
    return test


def _joined(left: Test, operator: str, right: Test) -> Test:
    if operator == "and":
        return lambda record: left(record) and right(record)
    return lambda record: left(record) or right(record)


def _term(tokens: collections.deque[str]) -> Test:
    match tokens.popleft():
        case "true" | "false" as word:
            return lambda record: word == "true"
        case "not":
            negated = _expression(tokens)
            return lambda record: not negated(record)
        case "(":
            inner = _expression(tokens)
            _expect(tokens, ")")
            return inner
        case "field":
            field = _literal(tokens)
            _expect(tokens, "=")
            value = _literal(tokens)
            return lambda record: _stored(record, field) == value
    raise ValueError


def _expect(tokens: collections.deque[str], token: str) -> None:
    if tokens.popleft() != token:
        raise ValueError


def _literal(tokens: collections.deque[str]) -> str:
    token = tokens.popleft()
    if len(token) < 2 or token[0] != '"':
        raise ValueError
    return token[1:-1]


def _stored(record: Record, field: str) -> str:
    """Return a field as the database has it, by the database's name."""
    member = field.replace("name__", "name_")
    if member not in record or field in ("name_label", "name_description"):
        raise Refusal("INTERNAL_ERROR", "missing field", field, "")
    value = record[member]
    return str(value).lower() if isinstance(value, bool) else str(value)
