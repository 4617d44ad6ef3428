CREATE STREAM trades (ts TIMESTAMP, symbol TEXT NOT NULL, price DECIMAL(10, 2), venue TEXT DEFAULT 'lit', WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE)
WITH (cluster_by = 'symbol', retention = '1 day', idle_timeout = '1 hour');
CREATE TABLE names (symbol TEXT, name TEXT);
INSERT INTO names VALUES ('a', 'Abacus'), ('b', 'Bellows');
CREATE VIEW fall AS SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts, venue MEASURES MATCH_NUMBER() AS number, A.price - LAST(B.price) AS depth, count(*) AS length
  PATTERN (A B+) DEFINE A AS venue = 'lit', B AS price < PREV(price));
CREATE CONTINUOUS QUERY falls AS SELECT * FROM fall;
CREATE CONTINUOUS QUERY signals AS SELECT live.symbol, live.number, sum(past.depth) AS earlier
FROM fall AS live JOIN fall AS past ON live.symbol = past.symbol RECENCY INTERVAL '30' DAY GROUP BY live;

-- Retention deletes these, so the queries can go on only from their snapshots.
INSERT INTO trades (ts, symbol, price) VALUES
  ('2020-01-01 10:00', 'a', 9), ('2020-01-01 10:01', 'a', 7), ('2020-01-01 10:02', 'a', 8), ('2020-01-01 10:03', 'a', 6), ('2020-01-01 10:03', 'b', 5);
ALTER STREAM trades ADVANCE WATERMARK TO '2020-01-02';
FLUSH; CHECKPOINT;
SET reprise.write_id = 'feed:7';
INSERT INTO trades (ts, symbol, price) VALUES ('2020-01-05 10:00', 'a', 5), ('2020-01-05 10:01', 'b', 4), ('2020-01-05 10:02', 'b', 3);
INSERT INTO trades (ts, symbol, price) VALUES ('2020-01-05 09:00', 'a', 100);
FLUSH; CHECKPOINT;

-- These are only in the log.
ALTER STREAM trades ADD COLUMN size INT;
INSERT INTO trades VALUES ('2020-01-05 10:03', 'b', 6, 'dark', 10);
UPDATE names SET name = upper(name) WHERE symbol = 'b';
ALTER CONTINUOUS QUERY signals PAUSE;
CREATE STREAM bulk (day DATE, n BIGINT, WATERMARK FOR day AS day);
INSERT INTO bulk SELECT '2020-01-01', value % 2 FROM generate_series(1, 50000);
FLUSH;
