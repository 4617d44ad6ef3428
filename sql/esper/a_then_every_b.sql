-- Esper's `A -> every B`: the first A, with each B after it.
-- INCREMENTAL MATCH reports every row at which the pattern can end, and ^ allows just one search.
-- That search keeps its rows for ever. In a long-running query, bound it with WITHIN.
CREATE STREAM events (ts TIMESTAMP, id TEXT, WATERMARK FOR ts AS ts);

INSERT INTO events VALUES
  ('2026-01-05 12:00', 'A1'), ('2026-01-05 12:01', 'B1'), ('2026-01-05 12:02', 'C1'), ('2026-01-05 12:03', 'B2'),
  ('2026-01-05 12:04', 'A2'), ('2026-01-05 12:05', 'D1'), ('2026-01-05 12:06', 'A3'), ('2026-01-05 12:07', 'B3'),
  ('2026-01-05 12:08', 'E1'), ('2026-01-05 12:09', 'A4'), ('2026-01-05 12:10', 'F1'), ('2026-01-05 12:11', 'B4');

CREATE VIEW a_then_every_b AS
SELECT * FROM events MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES A.id AS a, B.id AS b
  INCREMENTAL MATCH
  PATTERN (^ not_a* A other* B)
  DEFINE not_a AS id NOT LIKE 'A%', A AS id LIKE 'A%', B AS id LIKE 'B%'
);

SELECT * FROM a_then_every_b ORDER BY a, b;
-- A1,B1
-- A1,B2
-- A1,B3
-- A1,B4
