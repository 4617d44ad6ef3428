-- How `data` was made: on a server of format 5 that was then killed. Expressions then had DataFusion's types.
-- `trades` has lost its first rows to retention, so its queries can go on only from their snapshots.
CREATE STREAM trades (ts TIMESTAMP, sym TEXT, qty INT, big BIGINT, price NUMERIC(10, 2), f FLOAT8, r REAL, WATERMARK FOR ts AS ts)
WITH (retention = '1 hour');
CREATE STREAM quotes (ts TIMESTAMP, sym TEXT, qty INT, price NUMERIC(10, 2), WATERMARK FOR ts AS ts);
CREATE TABLE fees (sym TEXT, fee INT);
INSERT INTO fees VALUES ('a', 2), ('b', 3);
CREATE VIEW marked AS SELECT ts, sym, 1 AS one, qty * 1.5 AS more, ts - TIMESTAMP '2024-01-01' AS age, qty FROM trades;

CREATE CONTINUOUS QUERY literals FROM START AS SELECT ts, one, more, age, extract(minute FROM ts) AS minute, ARRAY[one, qty] AS pair FROM marked;
CREATE CONTINUOUS QUERY totals FROM START AS SELECT window_end, sym, count(*) AS n, sum(qty) AS a, sum(big) AS b, sum(price) AS c, sum(f) AS d, sum(r) AS e, sum(price * qty) AS g, avg(qty) AS h, avg(price) AS i, avg(f) AS j, sum(qty * 1.5) AS k, avg(qty / 4.0) AS l
  FROM TUMBLE(trades, ts, INTERVAL '1' DAY) GROUP BY window_start, window_end, sym;
CREATE CONTINUOUS QUERY spreads FROM START AS SELECT window_end, min(qty) AS a, max(price) AS b, max(f) AS c, min(ts) AS d, max(qty * 0.25) AS e, min(qty / 4.0) AS g, stddev(qty) AS h, var_pop(price) AS i, stddev(f) AS j, max(sym) AS k
  FROM HOP(trades, ts, INTERVAL '12' HOUR, INTERVAL '1' DAY) GROUP BY window_start, window_end;
CREATE CONTINUOUS QUERY gathered FROM START AS SELECT window_end, one, qty % 2 AS odd, first(more) AS a, last(age) AS b, max(age) AS c, sum(age) AS d, array_agg(more) AS e, array_agg(age) AS f, count(DISTINCT qty + 1) AS g, string_agg(sym, '') AS h, median(more) AS i, bool_and(qty > 1) AS j, corr(qty, more) AS k, last(qty ORDER BY more) AS l
  FROM TUMBLE(marked, ts, INTERVAL '1' DAY) GROUP BY window_start, window_end, one, qty % 2;
CREATE CONTINUOUS QUERY sessions FROM START AS SELECT window_end, sym, sum(more) AS a, max(age) AS b, sum(one) AS c
  FROM SESSION(marked, ts, INTERVAL '1' DAY, sym) GROUP BY window_start, window_end, sym;
CREATE CONTINUOUS QUERY running FROM START AS SELECT ts, row_number() OVER w AS n, dense_rank() OVER w AS place, sum(big) OVER w AS a, avg(qty) OVER w AS b, ts - lag(ts) OVER w AS gap, lag(qty * 1.5, 2, 0) OVER w AS c, stddev(qty) OVER w AS d
  FROM trades WINDOW w AS (PARTITION BY sym ORDER BY ts);
CREATE CONTINUOUS QUERY sliding FROM START AS SELECT ts, avg(qty) OVER w AS a, sum(more) OVER w AS b, min(more) OVER w AS c, variance(qty) OVER w AS d, max(age) OVER w AS e, lead(more) OVER (PARTITION BY one ORDER BY ts) AS f, count(*) OVER (ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '30' MINUTE FOLLOWING) AS g
  FROM marked WINDOW w AS (PARTITION BY one ORDER BY ts ROWS 3 PRECEDING);
CREATE CONTINUOUS QUERY chained FROM START AS SELECT window_end, sum(n) AS a, max(n) AS b, max(gap) AS c, sum(b) AS d, count(DISTINCT place) AS e
  FROM TUMBLE(running, _time, INTERVAL '1' DAY) GROUP BY window_start, window_end;
CREATE CONTINUOUS QUERY rises FROM START AS SELECT * FROM marked MATCH_RECOGNIZE (
  PARTITION BY sym, one ORDER BY ts, more MEASURES LAST(B.ts) - A.ts AS took, avg(B.qty) AS mean, sum(B.more) AS total, LAST(B.age) AS age, 0 AS zero
  PATTERN (A B+) DEFINE B AS more > PREV(more) AND qty > (SELECT avg(fee) - 2 FROM fees));
CREATE CONTINUOUS QUERY paired FROM START AS SELECT m.ts, q.ts AS quoted, m.more, m.age, m.one
  FROM marked m JOIN quotes q ON q.qty + 0 = m.qty + 0 AND q.ts BETWEEN m.ts AND m.ts + INTERVAL '3' HOUR;
CREATE CONTINUOUS QUERY latest FROM START AS SELECT q.ts, m.more, m.age
  FROM quotes q ASOF JOIN marked m MATCH_CONDITION (q.ts >= m.ts) ON q.sym = m.sym;
CREATE CONTINUOUS QUERY charged FROM START AS SELECT t.ts, t.qty * c.half AS cost FROM trades t JOIN (SELECT sym, fee * 0.5 AS half FROM fees) c ON t.sym = c.sym;
CREATE CONTINUOUS QUERY merged FROM START AS SELECT ts, one, more FROM marked UNION ALL SELECT ts, 2, qty * 0.5 FROM quotes;
CREATE CONTINUOUS QUERY alike FROM START AS SELECT live.ts, count(past.gain) AS n, avg(past.gain) AS usual, max(past.took) AS longest, sum(past.one) AS ones
  FROM trades MATCH_RECOGNIZE (PARTITION BY sym ORDER BY ts MEASURES B.ts AS ts, 1.5 AS weight PATTERN (A B) DEFINE B AS qty > PREV(qty)) AS live
  LEFT JOIN quotes MATCH_RECOGNIZE (PARTITION BY sym ORDER BY ts MEASURES (B.qty - A.qty) * 0.5 AS gain, B.ts - A.ts AS took, 1 AS one PATTERN (A B) DEFINE B AS qty <> PREV(qty)) AS past
  ON live.sym = past.sym AND past.gain < 9 * live.weight RECENCY INTERVAL '1' DAY GROUP BY live;
-- The scale of these summaries was not saved, so they are rebuilt: from all of `quotes`, and from what is left of `trades`.
CREATE CONTINUOUS QUERY rebuilt FROM START AS SELECT ts, sum(price / qty) OVER (ORDER BY ts) AS a, max(extract(hour FROM ts)) OVER (ORDER BY ts) AS b FROM quotes;
CREATE CONTINUOUS QUERY rebuilt_lately FROM START AS SELECT window_end, sum(qty::NUMERIC) AS a, avg(price / qty) AS b
  FROM TUMBLE(trades, ts, INTERVAL '1' HOUR) GROUP BY window_start, window_end;

INSERT INTO trades VALUES
  ('2024-01-02 00:10', 'a', 1, 10000000007, 11.27, 0.1, 0.25),
  ('2024-01-02 00:20', 'b', 5, 50000000007, 16.27, 0.5, 1.25),
  ('2024-01-02 00:30', 'a', 2, 20000000007, 12.52, 0.2, 0.5),
  ('2024-01-02 00:40', 'b', 3, 30000000007, 13.77, 0.3, 0.75),
  ('2024-01-02 00:50', 'a', 4, 40000000007, 15.02, 0.4, 1.0);
INSERT INTO quotes VALUES ('2024-01-02 00:15', 'a', 2, 21.00), ('2024-01-02 00:35', 'a', 5, 22.50), ('2024-01-02 00:45', 'b', 4, 22.00), ('2024-01-02 01:00', 'b', 8, 24.00);
FLUSH; CHECKPOINT;
INSERT INTO trades VALUES
  ('2024-01-02 03:05', 'b', 4, 40000000007, 15.02, 0.4, 1.0),
  ('2024-01-02 05:10', 'a', 5, 50000000007, 16.27, 0.5, 1.25),
  ('2024-01-02 05:20', 'b', 6, 60000000007, 17.52, 0.6, 1.5),
  ('2024-01-02 05:30', 'a', 7, 70000000007, 18.77, 0.7, 1.75),
  ('2024-01-02 05:40', 'b', 2, 20000000007, 12.52, 0.2, 0.5);
INSERT INTO quotes VALUES ('2024-01-02 05:15', 'a', 4, 22.00), ('2024-01-02 05:25', 'b', 5, 22.50);
FLUSH; CHECKPOINT; CHECKPOINT;

-- These are only in the log.
INSERT INTO trades VALUES
  ('2024-01-02 05:45', 'a', 8, 80000000007, 20.02, 0.8, 2.0),
  ('2024-01-02 05:50', 'b', 3, 30000000007, 13.77, 0.3, 0.75);
INSERT INTO quotes VALUES ('2024-01-02 05:42', 'a', 8, 24.00);
FLUSH;
