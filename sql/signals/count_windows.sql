-- Windows of three events each. A window is given at its last event, and one that never fills is not given.
-- For windows that overlap, add AFTER MATCH SKIP TO NEXT ROW, or use OVER (ORDER BY ts ROWS 2 PRECEDING).
CREATE STREAM samples (ts TIMESTAMP, value INT, WATERMARK FOR ts AS ts);

INSERT INTO samples VALUES
  ('2026-01-05 12:00', 1), ('2026-01-05 12:01', 2), ('2026-01-05 12:02', 6), ('2026-01-05 12:03', 4),
  ('2026-01-05 12:04', 5), ('2026-01-05 12:05', 9), ('2026-01-05 12:06', 7);

CREATE VIEW count_windows AS
SELECT * FROM samples MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES LAST(ts) AS ts, avg(value) AS mean, array_agg(value) AS members
  PATTERN (event{3})
  DEFINE event AS true
);

SELECT * FROM count_windows ORDER BY ts;
-- 2026-01-05 12:02:00,3,"{1,2,6}"
-- 2026-01-05 12:05:00,6,"{4,5,9}"
