-- The volume-weighted average price of the last five minutes, at every trade.
-- RANGE includes the trades that have the same time, so a row is given once the watermark has moved past it.
CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, size INT, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND);

INSERT INTO trades VALUES
  ('2026-01-05 09:30', 'ABC', 100, 10), ('2026-01-05 09:31', 'XYZ', 50, 10),
  ('2026-01-05 09:32', 'ABC', 104, 30), ('2026-01-05 09:36', 'ABC', 108, 10);

CREATE VIEW vwap AS
SELECT ts, symbol, sum(CAST(price AS DOUBLE) * size) OVER recent / sum(size) OVER recent AS vwap
FROM trades
WINDOW recent AS (PARTITION BY symbol ORDER BY ts RANGE INTERVAL '5' MINUTE PRECEDING);

SELECT * FROM vwap ORDER BY ts;
-- 2026-01-05 09:30:00,ABC,100
-- 2026-01-05 09:31:00,XYZ,50
-- 2026-01-05 09:32:00,ABC,103
-- 2026-01-05 09:36:00,ABC,105
