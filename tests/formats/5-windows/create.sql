CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, note JSONB, WATERMARK FOR ts AS ts);
CREATE STREAM quotes (ts TIMESTAMP, symbol TEXT, bid INT, WATERMARK FOR ts AS ts);
CREATE TABLE names (symbol TEXT, name TEXT);
INSERT INTO names VALUES ('a', 'Abacus');

CREATE CONTINUOUS QUERY bars AS
SELECT window_end, symbol, first(price) AS open, last(price) AS close, count(*) AS n, sum(price) AS total, avg(price) AS mean,
       min(price) AS low, max(price / 2.0) AS half, variance(price) AS spread, median(price) AS middle, count(DISTINCT price) AS kinds
FROM TUMBLE(trades, ts, INTERVAL '10' MINUTE) GROUP BY window_start, window_end, symbol;
CREATE CONTINUOUS QUERY best AS
SELECT window_end, symbol FROM bars QUALIFY rank() OVER (PARTITION BY window_end ORDER BY total DESC) = 1;
CREATE CONTINUOUS QUERY runs AS
SELECT window_start, window_end, count(*) AS n FROM SESSION(trades, ts, INTERVAL '3' MINUTE, symbol) GROUP BY window_start, window_end, symbol;
CREATE CONTINUOUS QUERY sliding AS
SELECT ts, lead(price) OVER w AS next, dense_rank() OVER w AS place, sum(price) OVER (w RANGE INTERVAL '3' MINUTE PRECEDING) AS total,
       array_agg(price) OVER (w ROWS 1 PRECEDING) AS pair
FROM trades WINDOW w AS (PARTITION BY symbol ORDER BY ts);
CREATE CONTINUOUS QUERY named AS SELECT name, note ->> 'via' AS via FROM trades JOIN names USING (symbol);
CREATE CONTINUOUS QUERY near AS
SELECT price, bid FROM trades t LEFT JOIN quotes q ON t.symbol = q.symbol AND q.ts BETWEEN t.ts AND t.ts + INTERVAL '5' MINUTE;
CREATE CONTINUOUS QUERY latest AS
SELECT price, bid FROM trades t ASOF JOIN quotes q MATCH_CONDITION (t.ts >= q.ts) ON t.symbol = q.symbol;
CREATE CONTINUOUS QUERY merged AS
SELECT price, lag(price) OVER (ORDER BY ts) AS before FROM (SELECT ts, price FROM trades UNION ALL SELECT ts, bid FROM quotes);

INSERT INTO trades VALUES ('2020-01-01 10:00', 'a', 8, '{"via": "x"}'), ('2020-01-01 10:01', 'b', 30, NULL), ('2020-01-01 10:02', 'a', 4, '{}');
INSERT INTO quotes VALUES ('2020-01-01 09:59', 'a', 100), ('2020-01-01 10:01', 'a', 101);
FLUSH; CHECKPOINT;

-- These are only in the log.
UPDATE names SET name = 'Abacus Inc.';
INSERT INTO trades VALUES ('2020-01-01 10:03', 'a', 4, '{"via": "y"}');
FLUSH;
