const assert = require("node:assert/strict");
const { Client, Query } = require("pg");

const at = (second) => new Date(2026, 0, 1, 0, 0, second);
const values = [
  ["BOOLEAN", true], ["INT", -7], ["BIGINT", "9223372036854775807"], ["DOUBLE PRECISION", 0.1], ["TEXT", 'é "a", {b}\\'],
  ["NUMERIC(30, 2)", "1234567890123456789012345678.90"], ["BYTEA", Buffer.from([0, 255])], ["DATE", at(0)], ["TIME", "12:30:00"],
  ["TIMESTAMP", at(1)], ["TIMESTAMPTZ", at(2)], ["JSONB", { a: [1, null] }], ["INT[]", [1, null]], ["TEXT[]", ["a,b", "NULL", ""]],
  ["TIMESTAMP[]", [at(3)]], ["TIMESTAMPTZ[]", [at(4)]],
];

async function main() {
  const [client, other] = [new Client(), new Client()];
  await Promise.all([client.connect(), other.connect()]);
  await client.query("CREATE STREAM ticks (ts TIMESTAMP, symbol TEXT, price DOUBLE PRECISION, WATERMARK FOR ts AS ts)");
  await client.query("INSERT INTO ticks VALUES ($1, $2, $3)", [at(0), "x", 10]);
  const batch = await client.query("INSERT INTO ticks VALUES ($1, 'x', $2), ($3, 'x', $4)", [at(1), 9, at(2), 5]);
  assert.equal(batch.rowCount, 2);
  const falls = `SELECT * FROM ticks MATCH_RECOGNIZE (ORDER BY ts MEASURES B.ts AS at, B.price AS low
                 AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) DEFINE B AS price < PREV(price) - $1) WHERE low = ANY($2)`;
  assert.deepEqual((await client.query(falls, [2, [5, 9]])).rows, [{ at: at(2), low: 5 }]);

  for (const [type, value] of values) {
    await client.query(`CREATE OR REPLACE TABLE t (v ${type})`);
    await client.query("INSERT INTO t VALUES ($1), ($2)", [value, null]);
    assert.deepEqual((await client.query("SELECT v FROM t")).rows, [{ v: value }, { v: null }], type);
  }

  const subscription = client.query(new Query("SUBSCRIBE ticks AFTER $1", [3]));
  const next = (event) => new Promise((resolve) => subscription.once(event, resolve));
  const [row, error] = [next("row"), next("error")];
  await other.query("INSERT INTO ticks VALUES ($1, 'y', 3)", [at(3)]);
  assert.deepEqual(await row, { _position: "4", ts: at(3), symbol: "y", price: 3 });
  await other.query("SELECT pg_cancel_backend($1)", [client.processID]);
  assert.equal((await error).code, "57014");
  await Promise.all([client.end(), other.end()]);
  console.log("passed");
}

main();
