"""The two servers, with the same rows, and what it means for them to agree."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from expressions import Signature, columns, quote
from psycopg import pq
from samples import COLUMNS

ROWS = 60
FLOAT4, FLOAT8, NUMERIC, TEXT, VARCHAR = 700, 701, 1700, 25, 1043
ARRAY_OF = {1021: FLOAT4, 1022: FLOAT8, 1231: NUMERIC}


@dataclass(frozen=True)
class Failure:
    code: str
    message: str


@dataclass(frozen=True)
class Column:
    type: int
    values: tuple


class Server:
    def __init__(self, dsn):
        self.connection = pq.PGconn.connect(dsn.encode())
        self.connection.notice_handler = lambda _: None
        self.must("SET statement_timeout = '60s'")

    def ask(self, sql):
        """Returns the columns of the result, or a Failure."""
        result = self.connection.exec_(sql.encode())
        if result.status == pq.ExecStatus.FATAL_ERROR:
            code, message = (result.error_field(it) for it in (pq.DiagnosticField.SQLSTATE, pq.DiagnosticField.MESSAGE_PRIMARY))
            return Failure((code or b"XX000").decode(), (message or result.error_message).decode())
        cells = ([result.get_value(row, index) for row in range(result.ntuples)] for index in range(result.nfields))
        return [Column(result.ftype(index), tuple(it if it is None else it.decode() for it in own)) for index, own in enumerate(cells)]

    def must(self, sql):
        answer = self.ask(sql)
        assert not isinstance(answer, Failure), (sql[:200], answer)
        return list(zip(*(column.values for column in answer)))


# Before version 16, rounding can put a float that is within the bounds into the bucket beyond them.
WIDTH_BUCKET = """CREATE OR REPLACE FUNCTION public.width_bucket(x float8, a float8, b float8, n int) RETURNS int STRICT
    RETURN least(pg_catalog.width_bucket(x, a, b, n), CASE WHEN a < b AND x < b OR a > b AND x > b THEN n END)"""


def load(random, postgres, reprise):
    """Gives PostgreSQL a table and reprise a closed stream, both named t. Returns each row's values as literals."""
    def value(name):
        return None if random.random() < 0.08 else random.choice(COLUMNS[name][1])

    rows = [{column: f"{quote(value(name))}::{declared}" for column, name, declared in columns()} for _ in range(ROWS)]
    declared = ", ".join(f"{column} {sql_type}" for column, _, sql_type in columns())
    postgres.must(WIDTH_BUCKET)
    postgres.must("SET search_path = public, pg_catalog")
    postgres.must(f"CREATE TEMP TABLE t (id int, ts timestamp, {declared})")
    reprise.must(f"DROP STREAM IF EXISTS t; CREATE STREAM t (id int, ts timestamp, {declared}, WATERMARK FOR ts AS ts)")
    values = (f"({id}, '2026-01-01 00:00:{id:02}', {', '.join(it.rsplit('::')[0] for it in row.values())})" for id, row in enumerate(rows))
    insert = "INSERT INTO t VALUES " + ", ".join(values)
    postgres.must(insert)
    reprise.must(insert)
    reprise.must("ALTER STREAM t CLOSE")
    return rows


def signatures(reprise):
    """Those that reprise says PostgreSQL has too."""
    listed = reprise.must("SELECT name, kind, arguments, result FROM reprise.functions WHERE NOT is_extension AND kind <> 'form'")
    return [
        Signature(name, kind, tuple(filter(None, arguments.removesuffix(", ...").split(", "))), result, arguments.endswith("..."))
        for name, kind, arguments, result in listed
    ]


def same_number(theirs, ours, kind):
    """Fifteen digits count, or six of a REAL. PostgreSQL rounds a small power or quotient to fewer."""
    try:
        a, b = Decimal(theirs), Decimal(ours)
        last_place = Decimal(1).scaleb(a.as_tuple().exponent) if kind == NUMERIC and a.as_tuple().exponent <= -16 else 0
        return abs(a - b) <= max(abs(a) * Decimal("1e-5" if kind == FLOAT4 else "1e-14"), last_place)
    except (InvalidOperation, TypeError):
        return False


def same_value(theirs, ours, kind):
    if theirs == ours or theirs is None or ours is None:
        return theirs == ours
    if kind in ARRAY_OF:
        a, b = (re.split("[{},]", text) for text in (theirs, ours))
        return len(a) == len(b) and all(same_value(x, y, ARRAY_OF[kind]) for x, y in zip(a, b))
    return kind in (FLOAT4, FLOAT8, NUMERIC) and same_number(theirs, ours, kind)


def agree(theirs, ours):
    """The types must be the same too, but for those that the manual lets stand for one another."""
    types = (theirs.type, ours.type)
    same_type = len(set(types)) == 1 or types == (NUMERIC, FLOAT8) or set(types) in ({TEXT, VARCHAR}, {1009, 1015})
    return same_type and len(theirs.values) == len(ours.values) and all(same_value(*pair, theirs.type) for pair in zip(theirs.values, ours.values))
