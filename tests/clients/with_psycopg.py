import threading
from datetime import datetime

import psycopg
from psycopg.types.json import Jsonb
from steps import ENDLESS, FALLS, ROWS, START, TICKS, cases

with psycopg.connect() as connection:
    connection.execute(TICKS)
    connection.execute("INSERT INTO ticks VALUES (%s, %s, %s)", ROWS[0])
    connection.cursor().executemany("INSERT INTO ticks VALUES (%s, %s, %s)", ROWS[1:3])
    with connection.cursor().copy("COPY ticks FROM STDIN") as copy:
        for row in ROWS[3:]:
            copy.write_row(row)
    with connection.transaction(force_rollback=True):
        connection.execute("INSERT INTO ticks VALUES (%s, 'undone', 0)", [START])
    connection.commit()
    assert connection.execute("SELECT * FROM ticks").fetchall() == ROWS
    # From the sixth time on, it is prepared.
    for _ in range(7):
        assert connection.execute(FALLS.format("%s") + " WHERE low > %s", [2, 1]).fetchall() == [(5.0,)]
    assert connection.execute("SELECT count(*) FROM ticks WHERE symbol = ANY(%s)", [["x", "y"]]).fetchone() == (5,)

    for name, values in [*cases(), ("JSONB", [{"a": [1, None]}, None])]:
        for placeholder, binary in [("%t", False), ("%b", True)]:
            connection.execute("DROP TABLE IF EXISTS t")
            connection.execute(f"CREATE TABLE t (v {name})")
            for value in values:
                sent = Jsonb(value) if isinstance(value, dict) else value
                connection.execute(f"INSERT INTO t VALUES ({placeholder})", [sent])
            got = [row[0] for row in connection.execute("SELECT v FROM t", binary=binary)]
            assert got == values, (name, binary, got)
    exact = connection.execute("SELECT t, t::TEXT FROM (SELECT TIMESTAMP '2026-01-01 00:00:00.000001002' AS t)")
    assert exact.fetchone() == (datetime(2026, 1, 1, 0, 0, 0, 1), "2026-01-01 00:00:00.000001002")

    with connection.cursor("endless") as cursor:
        cursor.execute(ENDLESS)
        assert cursor.fetchmany(2) == [(1,), (2,)]
    connection.commit()

    rows = connection.cursor().stream("SUBSCRIBE ticks AFTER %s", [4])
    assert next(rows) == (5, *ROWS[4])
    with psycopg.connect(autocommit=True) as writer:
        writer.execute("INSERT INTO ticks VALUES (%s, 'y', 3)", [ROWS[4][0]])
    assert next(rows)[2] == "y"
    threading.Timer(0.2, connection.cancel).start()
    try:
        next(rows)
    except psycopg.errors.QueryCanceled:
        print("passed")
