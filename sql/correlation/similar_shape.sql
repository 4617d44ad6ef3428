-- For each five days that end in a fall of over 2%: what did the next day bring, after the earlier five days
-- that looked alike? A shape is scaled to length 1, so that the level of the rate does not count.
CREATE VIEW similar_shape AS
SELECT live.currency, live.day, count(*) AS lookalikes, avg(past.next_day) AS usual_next_day
FROM rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES FALL.day AS day, array_normalize(array_agg(rate)) AS shape
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (DAYS{4} FALL)
  DEFINE FALL AS rate < 0.98 * PREV(rate)
) AS live
JOIN rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES array_normalize(array_agg(DAYS.rate)) AS shape, 100 * (LATER.rate / LAST(DAYS.rate) - 1) AS next_day
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (DAYS{5} LATER)
) AS past ON live.currency = past.currency AND array_distance(live.shape, past.shape) < 0.005
RECENCY INTERVAL '365' DAY
GROUP BY live;

SELECT * FROM similar_shape ORDER BY day DESC, currency LIMIT 5;
