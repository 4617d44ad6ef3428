import asyncio

import asyncpg
from steps import ENDLESS, FALLS, ROWS, TICKS, cases


async def steps(connection):
    await connection.execute(TICKS)
    await connection.execute("INSERT INTO ticks VALUES ($1, $2, $3)", *ROWS[0])
    await connection.executemany("INSERT INTO ticks VALUES ($1, $2, $3)", ROWS[1:3])
    await connection.copy_records_to_table("ticks", records=ROWS[3:])
    assert [tuple(row) for row in await connection.fetch("SELECT * FROM ticks")] == ROWS
    assert await connection.fetchval(FALLS.format("$1") + " WHERE low > $2", 2, 1) == 5.0
    assert await connection.fetchval("SELECT count(*) FROM ticks WHERE price = ANY($1)", [1.0, 5.0]) == 2

    for number, (name, values) in enumerate([*cases(), ("JSONB", ['{"a": [1, null]}', None])]):
        await connection.execute(f"CREATE TABLE t{number} (v {name})")
        await connection.executemany(f"INSERT INTO t{number} VALUES ($1)", [[value] for value in values])
        got = [row["v"] for row in await connection.fetch(f"SELECT v FROM t{number}")]
        assert got == values, (name, got)

    async with connection.transaction(readonly=True):
        assert [row[0] for row in await (await connection.cursor(ENDLESS)).fetch(2)] == [1, 2]
        async for row in connection.cursor("SUBSCRIBE ticks AFTER $1", 4, prefetch=1):
            assert tuple(row) == (5, *ROWS[4])
            break
    try:
        await connection.fetch("SUBSCRIBE ticks", timeout=0.3)
    except TimeoutError:
        return await connection.fetchval("SELECT 'passed'")


async def main():
    async with asyncpg.create_pool(min_size=1, max_size=1) as pool, pool.acquire() as connection:
        print(await steps(connection))


asyncio.run(main())
