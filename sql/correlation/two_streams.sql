-- For each pair of large orders in a row: the falls of that currency's rate in the month before.
-- The orders are made up. There are few, so only their months of the rates are read.
CREATE STREAM orders (day DATE, currency TEXT, amount BIGINT, WATERMARK FOR day AS day);
INSERT INTO orders VALUES
  ('2015-01-20', 'CHF', 5000), ('2015-01-21', 'CHF', 8000), ('2016-03-01', 'USD', 6000), ('2016-03-02', 'USD', 200),
  ('2020-06-08', 'BRL', 7000), ('2020-06-10', 'BRL', 9000), ('2024-08-06', 'JPY', 4000), ('2024-08-07', 'JPY', 3000);

CREATE VIEW two_streams AS
SELECT live.currency, live.day, live.amount, count(past.percent) AS falls, min(past.percent) AS deepest
FROM orders MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES LAST(day) AS day, sum(amount) AS amount
  PATTERN (LARGE{2})
  DEFINE LARGE AS amount >= 1000
) AS live
LEFT JOIN rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES round(100 * (FALL.rate / TOP.rate - 1), 1) AS percent
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (TOP FALL)
  DEFINE FALL AS rate < 0.98 * PREV(rate)
) AS past ON live.currency = past.currency RECENCY INTERVAL '30' DAY
GROUP BY live;

SELECT * FROM two_streams ORDER BY day;
