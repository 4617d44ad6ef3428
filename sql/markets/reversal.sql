-- Trades become bars, bars become signals, and each signal is scored by its return over the next two minutes.
-- The signal is two or more falling bars and then a rising one. It is timed by MATCH_DECIDED_AT(), the end of
-- that last bar, so the score uses nothing that a trader could not have known.
CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, size INT, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND);

INSERT INTO trades VALUES
  ('2026-01-05 09:30:30', 'ABC', 104, 1), ('2026-01-05 09:31:30', 'ABC', 101, 1), ('2026-01-05 09:32:30', 'ABC', 98, 1),
  ('2026-01-05 09:33:10', 'ABC', 97, 1), ('2026-01-05 09:33:50', 'ABC', 100, 1), ('2026-01-05 09:35:45', 'ABC', 103, 1),
  ('2026-01-05 09:36:15', 'ABC', 90, 1);

CREATE VIEW closes AS
SELECT symbol, window_end, last(price) AS close
FROM TUMBLE(trades, ts, INTERVAL '1' MINUTE)
GROUP BY symbol, window_start, window_end;

CREATE VIEW signals AS
SELECT * FROM closes MATCH_RECOGNIZE (
  PARTITION BY symbol
  ORDER BY window_end
  MEASURES MATCH_DECIDED_AT() AS known, UP.close AS entry
  PATTERN (TOP DOWN{2,} UP)
  DEFINE DOWN AS close < PREV(close), UP AS close > PREV(close)
);

CREATE VIEW reversal AS
SELECT s.symbol, s.known, s.entry, later.price AS exit, 100.0 * (later.price - s.entry) / s.entry AS percent
FROM signals AS s
ASOF JOIN trades AS later MATCH_CONDITION (s.known + INTERVAL '2' MINUTE >= later.ts) ON s.symbol = later.symbol;

SELECT * FROM reversal;
-- ABC,2026-01-05 09:34:00,100,103,3
