-- For each big slide since 2015: how did that currency move in the week after earlier falls?
SELECT live.currency, live.day, live.percent,
       count(past.week) AS precedents, round(avg(past.week), 1) AS usual_next_week
FROM slides AS live
LEFT JOIN rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES 100 * (LAST(LATER.rate) / FALL.rate - 1) AS week
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (FALL LATER{5})
  DEFINE FALL AS rate < 0.98 * PREV(rate)
) AS past ON live.currency = past.currency RECENCY INTERVAL '3650' DAY
WHERE live.day >= '2015-01-01'
GROUP BY live
ORDER BY live.percent LIMIT 4;
