-- Peaks that stand at least 3 above the valley before them. A flat top is one peak, at its first sample.
-- The fall that ends one match is where the next may start.
CREATE STREAM samples (ts TIMESTAMP, value INT, WATERMARK FOR ts AS ts);

INSERT INTO samples VALUES
  ('2026-01-05 12:00', 1), ('2026-01-05 12:01', 3), ('2026-01-05 12:02', 6), ('2026-01-05 12:03', 6),
  ('2026-01-05 12:04', 2), ('2026-01-05 12:05', 3), ('2026-01-05 12:06', 1), ('2026-01-05 12:07', 5),
  ('2026-01-05 12:08', 4);

CREATE VIEW peaks AS
SELECT * FROM samples MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES LAST(rise.ts) AS ts, LAST(rise.value) AS height, LAST(rise.value) - valley.value AS climb
  AFTER MATCH SKIP TO fall
  PATTERN (valley (flat* rise)+ flat* fall)
  DEFINE rise AS value > PREV(value), flat AS value = PREV(value), fall AS value < PREV(value)
)
WHERE climb >= 3;

SELECT * FROM peaks ORDER BY ts;
-- 2026-01-05 12:02:00,6,5
-- 2026-01-05 12:07:00,5,4
