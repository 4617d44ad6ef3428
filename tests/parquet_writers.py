"""Write Parquet files with pyarrow, pandas, polars and DuckDB, and compare what they and a server read back.

It runs in the server's import folder, and takes the server's port.
"""

import datetime as dt
import itertools
import json
import sys
import uuid
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

server = psycopg.connect(f"host=127.0.0.1 port={sys.argv[1]} user=test", autocommit=True)
names = (f"t{number}" for number in itertools.count())
failures = []

NEAR = [dt.datetime(2026, 3, 29, 1, 30, 0, 123000), None, dt.datetime(1960, 1, 1, 12)]
FAR = [dt.datetime(9999, 12, 31, 23, 59, 59), None, dt.datetime(1, 1, 2)]
SPANS = [dt.timedelta(days=3, seconds=5), None, dt.timedelta(hours=-30)]
TEXTS = ["a b/c+=%é", None, ""]

COLUMNS = {
    **{f"i{bits}": pa.array([-(2 ** (bits - 1)), None, 1], f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": pa.array([2**bits - 1, None, 0], f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": pa.array([1.5, None, float("nan")], f"float{bits}") for bits in (16, 32, 64)},
    **{f"t_{unit}": pa.array(NEAR, pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")},
    **{f"z_{unit}": pa.array(NEAR, pa.timestamp(unit, "Europe/Paris")) for unit in ("s", "ms", "us", "ns")},
    **{f"d_{unit}": pa.array(SPANS, pa.duration(unit)) for unit in ("s", "ms", "us", "ns")},
    "far": pa.array(FAR, pa.timestamp("us")),
    "flag": pa.array([True, None, False]),
    "money": pa.array([Decimal("-1.50"), None, Decimal("99.99")], pa.decimal128(4, 2)),
    "long_money": pa.array([Decimal("1.5"), None, Decimal(10**19)], pa.decimal128(38, 10)),
    "day": pa.array([dt.date(9999, 12, 31), None, dt.date(1, 1, 1)]),
    "day64": pa.array([dt.date(2026, 1, 5), None, dt.date(1960, 1, 1)], pa.date64()),
    "clock_s": pa.array([dt.time(23, 59, 59), None, dt.time()], pa.time32("s")),
    "clock_us": pa.array([dt.time(1, 2, 3, 4), None, dt.time()], pa.time64("us")),
    "text": pa.array(TEXTS),
    "large_text": pa.array(TEXTS, pa.large_string()),
    "category": pa.array(TEXTS).dictionary_encode(),
    "bytes": pa.array([b"\x00\xff", None, b""]),
    "twelve_bytes": pa.array([b"a" * 12, None, b"b" * 12], pa.binary(12)),
    "nothing": pa.nulls(3),
    "numbers": pa.array([[1, None], None, []], pa.list_(pa.uint32())),
    "texts": pa.array([TEXTS, None, []], pa.large_list(pa.large_string())),
    "times": pa.array([FAR, None, []], pa.list_(pa.timestamp("us"))),
    "instants": pa.array([NEAR, None, []], pa.list_(pa.timestamp("ms", "Asia/Tokyo"))),
    "spans": pa.array([SPANS, None, []], pa.list_(pa.duration("us"))),
    "pair": pa.array([[1.0, 2.0], [3.0, None], [5.0, 6.0]], pa.list_(pa.float32(), 2)),
}
ARROW_ONLY = {
    "text_view": pa.array(TEXTS, pa.string_view()),
    "bytes_view": pa.array([b"a", None, b""], pa.binary_view()),
    "short_money": pa.array([Decimal("1.5"), None, 0], pa.decimal32(4, 1)),
    "wide_money": pa.array([Decimal("1.5"), None, 10**17], pa.decimal256(76, 38)),
    "coded_number": pa.array([1, None, 1], "uint8").dictionary_encode(),
    "coded_time": pa.array(NEAR, pa.timestamp("us", "Asia/Tokyo")).dictionary_encode(),
    "list_view": pa.array([[1], None, []], pa.list_view(pa.int8())),
    "id": pa.array([uuid.UUID(int=7).bytes, None, uuid.UUID(int=2**127).bytes], pa.uuid()),
}
TABLE = pa.table({"n": [0, 1, 2], **COLUMNS})


def plain(value):
    if isinstance(value, list):
        return [plain(element) for element in value]
    if isinstance(value, dt.datetime) and value.tzinfo:
        return value.astimezone(dt.UTC)
    if isinstance(value, uuid.UUID):
        return str(value)
    return "NaN" if isinstance(value, float) and str(value) == "nan" else value


def check(what, path, expected):
    """Compare each column of `expected` with that of the files, and of an external table over them."""
    table = next(names)
    try:
        server.execute(f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{path}'")
        for source, binary in [(f"'{path}'", False), (table, True)]:
            cursor = server.execute(f"SELECT * FROM {source} ORDER BY n", binary=binary)
            found = dict(zip((column.name for column in cursor.description), map(list, zip(*cursor.fetchall()))))
            for name, values in expected.items():
                if plain(found.get(name)) != plain(values):
                    failures.append(f"{what}: {name} is {found.get(name)}, not {values}")
    except psycopg.Error as error:
        failures.append(f"{what}: {error}")


def written(what, write, read=lambda path: pq.read_table(path).to_pydict()):
    path = f"{next(names)}.parquet"
    write(path)
    check(what, path, read(path))


for options in [
    {},
    {"version": "2.4", "data_page_version": "2.0", "compression": "zstd", "row_group_size": 1},
    {"use_dictionary": False, "write_statistics": False, "compression": "gzip"},
    {"store_decimal_as_integer": True, "use_compliant_nested_type": False, "compression": "brotli"},
    {"store_schema": False, "write_page_index": True, "compression": "lz4"},
    {"coerce_timestamps": "ms", "allow_truncated_timestamps": True},
]:
    whole = pa.table({"n": TABLE["n"], **COLUMNS, **ARROW_ONLY})
    written(f"pyarrow {options}", lambda path, rows=whole, options=options: pq.write_table(rows, path, **options))

for options in [{"flavor": "spark"}, {"use_deprecated_int96_timestamps": True, "use_dictionary": False}]:
    written(
        f"pyarrow {options}",
        lambda path, options=options: pq.write_table(TABLE, path, **options),
        lambda path: TABLE.to_pydict(),
    )
written(
    "INT96 with no Arrow schema",
    lambda path: pq.write_table(TABLE, path, use_deprecated_int96_timestamps=True, store_schema=False),
    lambda path: TABLE.select(["far", "times", "t_ns"]).to_pydict(),
)
written(
    "pandas", lambda path: TABLE.to_pandas(types_mapper=pd.ArrowDtype).to_parquet(path), lambda _: TABLE.to_pydict()
)
frame = pd.DataFrame(
    {
        "n": pd.array([0, 1, 2], "UInt8"),
        "side": pd.Categorical(["buy", None, "sell"], ordered=True),
        "level": pd.Categorical([3, 1, 3]),
        "gap": pd.to_timedelta(["1 day 2h", None, "-1s"]),
    },
    index=pd.date_range("2026-03-28", periods=3, tz="Europe/London", name="ts"),
)
written("pandas with an index", frame.to_parquet)

polars = pl.from_arrow(TABLE).with_columns(
    choice=pl.Series(["b", None, "a"], dtype=pl.Enum(["b", "a"])),
    choices=pl.Series([["b"], None, []], dtype=pl.List(pl.Categorical)),
)
written("polars", polars.write_parquet, lambda _: polars.to_dict(as_series=False))
written("polars, lazily", polars.lazy().sink_parquet, lambda _: polars.to_dict(as_series=False))

duck = duckdb.connect()
duck.register("source", TABLE.drop_columns(["f16", "spans", "d_s", "d_ms", "d_us", "d_ns"]))
added = "uuid() AS id, 'x'::ENUM('x') AS choice, to_hours(1000 * n) AS hours, [to_days(n::INT)] AS gaps"
intervals = {"hours": [dt.timedelta(hours=1000 * n) for n in range(3)], "gaps": [[dt.timedelta(n)] for n in range(3)]}
# In V2, DuckDB gives extreme 32-bit integers deltas of more than 32 bits, which pyarrow refuses too.
for version, columns in [("V1", "*"), ("V2", "* EXCLUDE (i32, u32)")]:
    path = f"duckdb_{version}.parquet"
    duck.sql(f"COPY (SELECT {columns}, {added} FROM source) TO '{path}' (PARQUET_VERSION {version})")
    check(path, path, duck.sql(f"FROM '{path}'").to_arrow_table().to_pydict() | intervals)
duck.sql("COPY (SELECT INTERVAL '14 months 3 days 1.5 seconds' AS i) TO 'months.parquet'")
assert server.execute("SELECT i FROM 'months.parquet'").pgresult.get_value(0, 0) == b"1 year 2 mons 3 days 00:00:01.5"

nested = pa.array(
    [{"a": 255, "b": [{"c": "x"}], "m": [("k", 1)]}],
    pa.struct(
        {"a": pa.uint8(), "b": pa.large_list(pa.struct({"c": pa.large_string()})), "m": pa.map_(pa.string(), pa.int8())}
    ),
)
nested = pa.table({"s": nested})
pq.write_table(nested, "nested1.parquet")
duck.from_arrow(nested).write_parquet("nested2.parquet")
documents = server.execute("SELECT s->'a', s->'b', s->'m' FROM 'nested*.parquet'").fetchall()
assert json.dumps(documents) == json.dumps([[255, [{"c": "x"}], {"k": 1}]] * 2), documents

KEYS = ["i32", "text", "day64", "flag", "z_ms"]
keyed = TABLE.select(["n", *KEYS]).set_column(3, "day64", COLUMNS["day64"].cast(pa.date32()))
pq.write_to_dataset(keyed, "by_pyarrow", partition_cols=KEYS)
pl.from_arrow(keyed).write_parquet("by_polars", partition_by=KEYS)
duck.from_arrow(keyed).write_parquet("by_duckdb", partition_by=KEYS)
for folder in ["by_pyarrow/", "by_polars/", "by_duckdb/"]:
    check(folder, folder, keyed.to_pydict())

server.execute("COPY (SELECT * FROM 'by_pyarrow/') TO 'by_us/' STORED AS PARQUET PARTITIONED BY (i32, text, day64)")
expected = keyed.select(["n", "i32", "text", "day64"])
assert (
    duck.sql("SELECT n, i32, text, day64 FROM 'by_us/**/*.parquet' ORDER BY n").to_arrow_table().to_pydict()
    == expected.to_pydict()
)
assert pl.read_parquet("by_us/").sort("n")["day64"].to_list() == expected["day64"].to_pylist()

pl.DataFrame({"huge": pl.Series([1], dtype=pl.Int128)}).write_parquet("huge.parquet")
try:
    server.execute("SELECT * FROM 'huge.parquet'")
    failures.append("128-bit integers were read")
except psycopg.errors.FeatureNotSupported:
    pass

sys.exit("\n".join(failures) or None)
