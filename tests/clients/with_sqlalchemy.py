import threading

import pandas as pd
import sqlalchemy as sa
from steps import ENDLESS, FALLS, ROWS, TICKS

engine = sa.create_engine("postgresql+psycopg://")
frame = pd.DataFrame(ROWS, columns=["ts", "symbol", "price"])
with engine.begin() as connection:
    connection.execute(sa.text(TICKS))
    insert = sa.text("INSERT INTO ticks VALUES (:ts, :symbol, :price)")
    connection.execute(insert, [dict(zip(frame.columns, row, strict=True)) for row in ROWS[:2]])
frame[2:].to_sql("ticks", engine, if_exists="append", index=False)

for source in ["SELECT * FROM ticks", "ticks"]:
    assert list(pd.read_sql(source, engine).itertuples(index=False, name=None)) == ROWS
falls = pd.read_sql(sa.text(FALLS.format(":drop")), engine, params={"drop": 2})
assert list(falls.low) == [5.0, 1.0]

for _ in range(2):
    frame.to_sql("copy", engine, if_exists="replace", index=False)
inspector = sa.inspect(engine)
assert sorted(inspector.get_table_names()) == ["copy", "ticks"]
columns = [(column["name"], str(column["type"]), column["nullable"]) for column in inspector.get_columns("ticks")]
assert columns == [("ts", "TIMESTAMP", False), ("symbol", "TEXT", True), ("price", "DOUBLE PRECISION", True)]

with engine.connect() as connection:
    streaming = connection.execution_options(stream_results=True)
    assert list(next(pd.read_sql(sa.text(ENDLESS), streaming, chunksize=2)).value) == [1, 2]
with engine.connect() as connection:
    assert list(pd.read_sql(sa.text("SUBSCRIBE ticks AFTER 3 LIMIT 2"), connection).price) == [8.0, 1.0]
    threading.Timer(0.3, connection.connection.driver_connection.cancel).start()
    try:
        connection.execute(sa.text("SUBSCRIBE ticks"))
    except sa.exc.OperationalError as error:
        assert error.orig.sqlstate == "57014"
        print("passed")
