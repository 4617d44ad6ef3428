-- Keeps the first event and every third after it. For each key by itself, add PARTITION BY.
CREATE STREAM samples (ts TIMESTAMP, value INT, WATERMARK FOR ts AS ts);

INSERT INTO samples VALUES
  ('2026-01-05 12:00', 10), ('2026-01-05 12:01', 11), ('2026-01-05 12:02', 12), ('2026-01-05 12:03', 13),
  ('2026-01-05 12:04', 14), ('2026-01-05 12:05', 15), ('2026-01-05 12:06', 16);

CREATE VIEW every_nth AS
SELECT ts, value FROM samples
QUALIFY row_number() OVER (ORDER BY ts) % 3 = 1;

SELECT * FROM every_nth ORDER BY ts;
-- 2026-01-05 12:00:00,10
-- 2026-01-05 12:03:00,13
-- 2026-01-05 12:06:00,16
