CREATE STREAM ticks (ts TIMESTAMP, symbol TEXT DEFAULT 'x', price NUMERIC(10, 2), sizes INT[], WATERMARK FOR ts AS ts);
CREATE TABLE "Names" (symbol TEXT NOT NULL, note JSONB);
CREATE VIEW dear AS SELECT ts, price FROM ticks WHERE price > 10;
CREATE CONTINUOUS QUERY falls AS SELECT * FROM ticks MATCH_RECOGNIZE (
  ORDER BY ts MEASURES B.ts AS at, B.price AS low PATTERN (A B) DEFINE B AS price < PREV(price));
COPY ticks (ts, price) FROM STDIN CSV;
2026-01-01 00:00:00.000000001,12
2026-01-01 00:00:00.000000002,9
\.
PREPARE write AS INSERT INTO ticks (ts, price) VALUES ($1, $2);
EXECUTE write('2026-01-02', 8);
CHECKPOINT;
SUBSCRIBE falls FROM START LIMIT 1;
PREPARE drops AS SELECT * FROM ticks MATCH_RECOGNIZE (
  ORDER BY ts MEASURES B.ts AS at PATTERN (A B) DEFINE B AS price < PREV(price) - $1);
EXECUTE drops(2);
\d
\dt
\dv
\dm
\dn
\di
\d ticks
\d "Names"
\d falls
\d dear
\d reprise.streams
\pset tuples_only on
\pset format unaligned
\dt+
\d+ dear
\d+ ticks
