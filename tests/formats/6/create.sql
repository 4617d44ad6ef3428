SET TIME ZONE 'America/New_York';
CREATE STREAM trades (ts TIMESTAMPTZ, symbol VARCHAR(4), price NUMERIC(8, 2), WATERMARK FOR ts AS ts);
CREATE VIEW hours AS SELECT extract(hour FROM ts)::INT AS hour, price FROM trades;
CREATE CONTINUOUS QUERY falls FROM START AS SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES sum(B.price) AS total, to_char(A.ts, 'HH24:MI') AS began
  PATTERN (A B+) DEFINE B AS price < PREV(price));
CREATE TABLE fees (symbol TEXT, fee INT);
INSERT INTO fees VALUES ('a', 1), ('b', 2);
CREATE CONTINUOUS QUERY charged FROM START AS SELECT symbol, fee FROM trades JOIN fees USING (symbol);
CREATE CONTINUOUS QUERY days FROM START AS
SELECT symbol, sum(price) AS total FROM TUMBLE(trades, ts, INTERVAL '1' DAY) GROUP BY window_start, window_end, symbol;
CREATE CONTINUOUS QUERY broken FROM START AS SELECT 1 / (price - 5) AS share FROM trades;
CREATE CONTINUOUS QUERY tolerant FROM START WITH (on_error = 'skip') AS SELECT 1 / (price - 5) AS share FROM trades;
-- The manifest keeps the changes to `fees`, since this query has yet to see them.
ALTER CONTINUOUS QUERY charged PAUSE;
INSERT INTO trades VALUES ('2026-01-05 10:00', 'a', 9.5), ('2026-01-05 10:01', 'a', 7.25), ('2026-01-05 10:02', 'b', 5);
UPDATE fees SET fee = 10 WHERE symbol = 'a';
FLUSH;
CHECKPOINT;

-- These are only in the log.
INSERT INTO trades VALUES ('2026-01-05 11:03', 'a', 4.1);
ALTER STREAM trades SET (on_late = 'warn', retention = '100000 days');
ALTER STREAM trades ADD COLUMN size INT NOT NULL DEFAULT 100;
SET reprise.write_id = 'feed:1';
INSERT INTO trades VALUES ('2026-01-05 09:00', 'b', 1, 5);
DELETE FROM fees WHERE symbol = 'b';
ALTER STREAM trades ADVANCE WATERMARK TO '2026-01-05 12:00';
CREATE VIEW dropped AS SELECT 1;
DROP VIEW dropped;
FLUSH;
