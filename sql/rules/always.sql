-- The rule "always p": the value is never above 10. Each event that breaks it is reported.
-- IS NOT TRUE also reports a missing value, which NOT (…) would let pass.
CREATE STREAM samples (ts TIMESTAMP, value INT, WATERMARK FOR ts AS ts);

INSERT INTO samples VALUES
  ('2026-01-05 12:00', 4), ('2026-01-05 12:01', 12), ('2026-01-05 12:02', 9), ('2026-01-05 12:03', NULL);

CREATE VIEW always AS
SELECT ts, value FROM samples WHERE (value <= 10) IS NOT TRUE;

SELECT * FROM always ORDER BY ts;
-- 2026-01-05 12:01:00,12
-- 2026-01-05 12:03:00,
