-- The rule "after p, next q": the event straight after a valve is armed is its opening.
CREATE STREAM events (ts TIMESTAMP, valve TEXT, state TEXT, WATERMARK FOR ts AS ts);

INSERT INTO events VALUES
  ('2026-01-05 12:00', 'a', 'armed'), ('2026-01-05 12:01', 'b', 'armed'),
  ('2026-01-05 12:02', 'a', 'open'), ('2026-01-05 12:03', 'b', 'armed'),
  ('2026-01-05 12:04', 'b', 'closed');

CREATE VIEW next AS
SELECT * FROM events MATCH_RECOGNIZE (
  PARTITION BY valve
  ORDER BY ts
  MEASURES wrong.ts AS violated, wrong.state AS found
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (armed wrong)
  DEFINE armed AS state = 'armed', wrong AS state IS DISTINCT FROM 'open'
);

SELECT * FROM next ORDER BY violated;
-- b,2026-01-05 12:03:00,armed
-- b,2026-01-05 12:04:00,closed
