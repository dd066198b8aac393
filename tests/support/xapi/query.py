# SPDX-License-Identifier: Apache-2.0
"""The expressions that ``get_all_records_where`` takes."""

from __future__ import annotations

import collections
from collections.abc import Callable
import re

from tests.support.xapi.database import Record, Refusal

Test = Callable[[str, Record], bool]
"""Takes a record's reference, and the record."""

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
    first, rest = _term(tokens), []
    while tokens and tokens[0] in ("and", "or"):
        rest.append((tokens.popleft() == "and", _term(tokens)))

    def test(ref: str, record: Record) -> bool:
        result = first(ref, record)
        for is_and, term in rest:
            if result == is_and:
                result = term(ref, record)
        return result

    return test


def _term(tokens: collections.deque[str]) -> Test:
    if tokens[0] == "field" or tokens[0].startswith('"'):
        left = _value(tokens)
        _expect(tokens, "=")
        right = _value(tokens)
        return lambda *row: left(*row) == right(*row)
    match tokens.popleft():
        case "true" | "false" as word:
            return lambda *row: word == "true"
        case "not":
            negated = _expression(tokens)
            return lambda *row: not negated(*row)
        case "(":
            inner = _expression(tokens)
            _expect(tokens, ")")
            return inner
    raise ValueError


def _value(tokens: collections.deque[str]) -> Callable[[str, Record], str]:
    if tokens[0] != "field":
        text = _literal(tokens)
        return lambda *row: text
    tokens.popleft()
    field = _literal(tokens)
    if field == "_ref":
        return lambda ref, record: ref
    return lambda ref, record: _stored(record, field)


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
