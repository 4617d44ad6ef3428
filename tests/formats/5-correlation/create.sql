CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, WATERMARK FOR ts AS ts) WITH (retention = '1 minute');
CREATE VIEW fall AS SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES A.price AS high, LAST(B.price) AS low
  AFTER MATCH SKIP TO NEXT ROW PATTERN (A B+) DEFINE B AS price < PREV(price));
CREATE VIEW signals AS SELECT live.symbol, live.high, sum(past.high - past.low) AS earlier
FROM fall AS live JOIN fall AS past ON live.symbol = past.symbol RECENCY INTERVAL '1' HOUR GROUP BY live;
CREATE CONTINUOUS QUERY chosen AS SELECT * FROM signals;
SET reprise.correlation = archive_first;
CREATE CONTINUOUS QUERY gated AS SELECT * FROM signals;

-- Retention deletes these, so the precedent of a's open attempt is only in the snapshots.
INSERT INTO trades VALUES ('2020-01-01 10:00', 'a', 9), ('2020-01-01 10:01', 'a', 7), ('2020-01-01 10:02', 'a', 8), ('2020-01-01 10:03', 'a', 6);
FLUSH; CHECKPOINT;
-- These are kept only for probes.
INSERT INTO trades VALUES ('2020-01-05 10:00', 'b', 5), ('2020-01-05 10:01', 'b', 2), ('2020-01-05 10:02', 'b', 4);
FLUSH; CHECKPOINT;
ALTER STREAM trades ADVANCE WATERMARK TO '2020-01-05 10:30';
FLUSH; CHECKPOINT;

-- This is only in the log.
SET reprise.correlation = live_first;
SET reprise.result_cache = off;
CREATE CONTINUOUS QUERY uncached AS SELECT * FROM signals;
