-- The rule "after p, q until r": once a valve is open, it reports flow until it is closed.
-- A violation is the first event that is neither. To demand also that it closes at all, add "eventually within".
CREATE STREAM events (ts TIMESTAMP, valve TEXT, state TEXT, WATERMARK FOR ts AS ts);

INSERT INTO events VALUES
  ('2026-01-05 12:00', 'a', 'open'), ('2026-01-05 12:01', 'a', 'flow'),
  ('2026-01-05 12:02', 'b', 'open'), ('2026-01-05 12:03', 'a', 'closed'),
  ('2026-01-05 12:04', 'b', 'flow'), ('2026-01-05 12:05', 'b', 'dry'),
  ('2026-01-05 12:06', 'a', 'dry');

CREATE VIEW until AS
SELECT * FROM events MATCH_RECOGNIZE (
  PARTITION BY valve
  ORDER BY ts
  MEASURES opened.ts AS opened, wrong.ts AS violated, wrong.state AS found
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (opened holding* wrong)
  DEFINE opened AS state = 'open', holding AS state = 'flow', wrong AS (state IN ('flow', 'closed')) IS NOT TRUE
);

SELECT * FROM until;
-- b,2026-01-05 12:02:00,2026-01-05 12:05:00,dry
