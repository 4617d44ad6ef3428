-- An order that has no payment within ten minutes. The alert comes at the deadline, with no further row of that order.
-- On a stream that can fall quiet, set idle_timeout, so that time moves on.
CREATE STREAM orders (ts TIMESTAMP, id INT, kind TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH (idle_timeout = '1 minute');

INSERT INTO orders VALUES
  ('2026-01-05 12:00', 1, 'order'), ('2026-01-05 12:01', 2, 'order'), ('2026-01-05 12:03', 2, 'reminder'),
  ('2026-01-05 12:05', 1, 'payment'), ('2026-01-05 12:15', 3, 'order');

CREATE VIEW unpaid_order AS
SELECT * FROM orders MATCH_RECOGNIZE (
  PARTITION BY id
  ORDER BY ts
  MEASURES placed.ts AS placed, MATCH_DECIDED_AT() AS overdue
  PATTERN (placed other* TIMEOUT) WITHIN INTERVAL '10' MINUTE
  DEFINE placed AS kind = 'order', other AS kind <> 'payment'
);

SELECT * FROM unpaid_order;
-- 2,2026-01-05 12:01:00,2026-01-05 12:11:00
