-- From a power trace to runs of the appliance, and from runs that start under 15 minutes apart to one use of it.
-- The second pattern is ordered by when each run was known. Its start would see the future, but DEFINE may read it.
-- Live, a use is reported once the next one has begun. WITHIN and TIMEOUT would set a deadline for that.
CREATE STREAM power (ts TIMESTAMP, watts INT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH (idle_timeout = '1 minute');

INSERT INTO power VALUES
  ('2026-01-05 07:00', 700), ('2026-01-05 07:01', 710), ('2026-01-05 07:02', 0), ('2026-01-05 07:10', 690),
  ('2026-01-05 07:11', 0), ('2026-01-05 19:00', 705), ('2026-01-05 19:01', 2), ('2026-01-05 19:02', 0);

CREATE VIEW runs AS
SELECT * FROM power MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES FIRST(ts) AS started, LAST(ts) AS ended, MATCH_DECIDED_AT() AS known
  PATTERN (running+)
  DEFINE running AS watts > 100
);

CREATE VIEW appliance_use AS
SELECT * FROM runs MATCH_RECOGNIZE (
  ORDER BY known
  MEASURES FIRST(started) AS started, LAST(ended) AS ended, count(*) AS runs
  PATTERN (opening further*)
  DEFINE further AS started < PREV(started) + INTERVAL '15' MINUTE
);

SELECT * FROM appliance_use ORDER BY started;
-- 2026-01-05 07:00:00,2026-01-05 07:10:00,2
-- 2026-01-05 19:00:00,2026-01-05 19:00:00,1
