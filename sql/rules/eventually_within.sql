-- The rule "after p, eventually q within t": a valve that opens closes in under five minutes.
-- Each opening is an obligation of its own, so the search goes on from the next row.
CREATE STREAM events (ts TIMESTAMP, valve TEXT, state TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH (idle_timeout = '1 minute');

INSERT INTO events VALUES
  ('2026-01-05 12:00', 'a', 'open'), ('2026-01-05 12:01', 'b', 'open'),
  ('2026-01-05 12:02', 'b', 'open'), ('2026-01-05 12:03', 'a', 'closed'),
  ('2026-01-05 12:09', 'b', 'closed');

CREATE VIEW eventually_within AS
SELECT * FROM events MATCH_RECOGNIZE (
  PARTITION BY valve
  ORDER BY ts
  MEASURES opened.ts AS opened, MATCH_DECIDED_AT() AS violated
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (opened other* TIMEOUT) WITHIN INTERVAL '5' MINUTE
  DEFINE opened AS state = 'open', other AS state IS DISTINCT FROM 'closed'
);

SELECT * FROM eventually_within ORDER BY opened;
-- b,2026-01-05 12:01:00,2026-01-05 12:06:00
-- b,2026-01-05 12:02:00,2026-01-05 12:07:00
