-- For each fall of over 2% in a day: how many such falls in the last five years were made good within
-- 30 days, and how long did that take?
CREATE VIEW earlier_recoveries AS
SELECT live.currency, live.day, count(past.days) AS recoveries, avg(past.days) AS usual_days
FROM rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES FALL.day AS day
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (TOP FALL)
  DEFINE FALL AS rate < 0.98 * TOP.rate
) AS live
LEFT JOIN rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES count(LOW.*) + 1 AS days
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (TOP FALL LOW* BACK) WITHIN INTERVAL '30' DAY
  DEFINE FALL AS rate < 0.98 * TOP.rate, LOW AS rate < TOP.rate, BACK AS rate >= TOP.rate
) AS past ON live.currency = past.currency RECENCY INTERVAL '1825' DAY
GROUP BY live;

SELECT * FROM earlier_recoveries ORDER BY day DESC, currency LIMIT 5;
