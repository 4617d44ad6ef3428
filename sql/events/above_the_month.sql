-- The purchase with which a customer's total for the month passes the average total of that month's customers.
-- Both are as of that purchase: an average of the whole month would see the future.
CREATE STREAM purchases (ts TIMESTAMP, customer INT, amount INT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);

INSERT INTO purchases VALUES
  ('2026-01-03', 1, 100), ('2026-01-08', 2, 40), ('2026-01-15', 2, 80), ('2026-01-20', 2, 10),
  ('2026-02-01', 2, 10), ('2026-02-02', 1, 30);

CREATE VIEW above_the_month AS
SELECT ts, customer, total, average FROM (
  SELECT *, sum(amount) OVER own AS total,
         CAST(sum(amount) OVER everyone AS DOUBLE) / count(DISTINCT customer) OVER everyone AS average
  FROM purchases
  WINDOW own AS (PARTITION BY date_trunc('month', ts), customer ORDER BY ts ROWS UNBOUNDED PRECEDING),
         everyone AS (PARTITION BY date_trunc('month', ts) ORDER BY ts ROWS UNBOUNDED PRECEDING)
)
WHERE total > average AND total - amount <= average;

SELECT * FROM above_the_month ORDER BY ts;
-- 2026-01-15 00:00:00,2,120,110
-- 2026-02-02 00:00:00,1,30,20
