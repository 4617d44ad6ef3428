-- Esper's `every A -> B`: each A, with the first B after it.
-- A reluctant gap stops at that B, and SKIP TO NEXT ROW gives each A a search of its own.
CREATE STREAM events (ts TIMESTAMP, id TEXT, WATERMARK FOR ts AS ts);

INSERT INTO events VALUES
  ('2026-01-05 12:00', 'A1'), ('2026-01-05 12:01', 'B1'), ('2026-01-05 12:02', 'C1'), ('2026-01-05 12:03', 'B2'),
  ('2026-01-05 12:04', 'A2'), ('2026-01-05 12:05', 'D1'), ('2026-01-05 12:06', 'A3'), ('2026-01-05 12:07', 'B3'),
  ('2026-01-05 12:08', 'E1'), ('2026-01-05 12:09', 'A4'), ('2026-01-05 12:10', 'F1'), ('2026-01-05 12:11', 'B4');

CREATE VIEW every_a_then_b AS
SELECT * FROM events MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES A.id AS a, B.id AS b
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (A other*? B)
  DEFINE A AS id LIKE 'A%', B AS id LIKE 'B%'
);

SELECT * FROM every_a_then_b ORDER BY a, b;
-- A1,B1
-- A2,B3
-- A3,B3
-- A4,B4
