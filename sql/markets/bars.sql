-- One-minute bars: open, high, low, close and volume for each symbol.
-- Of trades that have the same time, the one that arrived first opens the bar.
-- A bar is given when the watermark reaches its end. A minute with no trade has no bar.
CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, size INT, WATERMARK FOR ts AS ts);

INSERT INTO trades VALUES
  ('2026-01-05 09:30:00', 'ABC', 101, 10), ('2026-01-05 09:30:00', 'ABC', 100, 20), ('2026-01-05 09:30:10', 'XYZ', 50, 5),
  ('2026-01-05 09:30:30', 'ABC', 104, 10), ('2026-01-05 09:30:59', 'ABC', 103, 30), ('2026-01-05 09:31:00', 'ABC', 102, 40);

CREATE VIEW bars AS
SELECT symbol, window_start, window_end,
       first(price) AS open, max(price) AS high, min(price) AS low, last(price) AS close, sum(size) AS volume
FROM TUMBLE(trades, ts, INTERVAL '1' MINUTE)
GROUP BY symbol, window_start, window_end;

SELECT symbol, window_start, open, high, low, close, volume FROM bars ORDER BY window_start, symbol;
-- ABC,2026-01-05 09:30:00,101,104,100,103,70
-- XYZ,2026-01-05 09:30:00,50,50,50,50,5
-- ABC,2026-01-05 09:31:00,102,102,102,102,40
