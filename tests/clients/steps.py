"""What the Python clients share."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

TICKS = "CREATE STREAM ticks (ts TIMESTAMP, symbol TEXT, price DOUBLE PRECISION, WATERMARK FOR ts AS ts)"
FALLS = """SELECT low FROM ticks MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES B.price AS low PATTERN (A B) DEFINE B AS price < PREV(price) - {})"""
START = datetime(2026, 1, 1)
ROWS = [(START + timedelta(seconds=second), "x", price) for second, price in enumerate([10.0, 9.0, 5.0, 8.0, 1.0])]
ENDLESS = "SELECT value FROM generate_series(1, 1000000000000)"

VALUES = {
    "BOOLEAN": True,
    "SMALLINT": -7,
    "INT": 2**31 - 1,
    "BIGINT": -(2**63),
    "REAL": 0.5,
    "DOUBLE PRECISION": 0.1,
    "NUMERIC(38, 10)": Decimal("-1234567890123456789012345678.0000000001"),
    "NUMERIC(9, 6)": Decimal("0.000050"),
    "TEXT": 'é "a", {b}\\\n\ufffd',
    "BYTEA": b"\x00\xff\\",
    "DATE": date(1969, 12, 31),
    "TIME": time(23, 59, 59, 999999),
    "TIMESTAMP": datetime(1969, 12, 31, 23, 59, 59, 500001),
    "TIMESTAMPTZ": datetime(2026, 7, 1, 12, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    "INTERVAL": timedelta(days=-2, seconds=5, microseconds=7),
}


def cases():
    """Each type with values for it, then likewise its array."""
    for name, value in VALUES.items():
        yield name, [value, None]
        yield f"{name}[]", [[value, None], [], None]
