-- How `data` was made: on a server that was then killed.
SET TIME ZONE 'America/New_York';
CREATE STREAM trades (ts TIMESTAMPTZ, symbol VARCHAR(4), price NUMERIC(8, 2), WATERMARK FOR ts AS ts);
CREATE VIEW hours AS SELECT extract(hour FROM ts)::INT AS hour, price FROM trades;
CREATE CONTINUOUS QUERY falls FROM START AS SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES sum(B.price) AS total, to_char(A.ts, 'HH24:MI') AS began
  PATTERN (A B+) DEFINE B AS price < PREV(price));
INSERT INTO trades VALUES ('2026-01-05 10:00', 'a', 9.5), ('2026-01-05 10:01', 'a', 7.25), ('2026-01-05 10:02', 'b', 5);
FLUSH;
CHECKPOINT;

-- This is only in the log.
INSERT INTO trades VALUES ('2026-01-05 11:03', 'a', 4.1);
