-- A stolen card is tried with two or more small charges, and then used for a large one, all within ten minutes.
CREATE STREAM charges (ts TIMESTAMP, card TEXT, amount DECIMAL(10, 2), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);

INSERT INTO charges VALUES
  ('2026-01-05 12:00', 'stolen', 0.99), ('2026-01-05 12:01', 'slow', 1.50), ('2026-01-05 12:02', 'stolen', 1.00),
  ('2026-01-05 12:03', 'slow', 1.20), ('2026-01-05 12:04', 'stolen', 950.00), ('2026-01-05 12:30', 'slow', 800.00);

CREATE VIEW card_fraud AS
SELECT * FROM charges MATCH_RECOGNIZE (
  PARTITION BY card
  ORDER BY ts
  MEASURES large.ts AS ts, count(small.*) AS tries, large.amount AS amount
  PATTERN (small{2,} large) WITHIN INTERVAL '10' MINUTE
  DEFINE small AS amount < 5, large AS amount > 500
);

SELECT * FROM card_fraud;
-- stolen,2026-01-05 12:04:00,2,950.00
