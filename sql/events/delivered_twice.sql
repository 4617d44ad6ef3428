-- Keeps the first delivery of each event, and drops any that follows another within an hour.
-- An id is forgotten an hour after its last delivery, so memory stays bounded.
-- The frame ends before the row's own time. Deliveries that have the same time are told apart by row_number.
CREATE STREAM deliveries (ts TIMESTAMP, id INT, body TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);

INSERT INTO deliveries VALUES
  ('2026-01-05 12:00', 1, 'first'), ('2026-01-05 12:00', 1, 'at once'), ('2026-01-05 12:01', 2, 'first'),
  ('2026-01-05 12:30', 1, 'retry'), ('2026-01-05 14:00', 2, 'reused id');

CREATE VIEW delivered_twice AS
SELECT ts, id, body FROM deliveries
QUALIFY row_number() OVER (PARTITION BY ts, id) = 1
    AND count(*) OVER (PARTITION BY id ORDER BY ts
                       RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND INTERVAL '1 microsecond' PRECEDING) = 0;

SELECT * FROM delivered_twice ORDER BY ts;
-- 2026-01-05 12:00:00,1,first
-- 2026-01-05 12:01:00,2,first
-- 2026-01-05 14:00:00,2,reused id
