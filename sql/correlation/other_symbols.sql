-- For each jump of over 3% in a day: which other currencies jumped in the ten days before?
-- ON does not equate the keys, so both sides are matched in full.
CREATE VIEW jumps AS
SELECT * FROM rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES JUMP.day AS day
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (BEFORE JUMP)
  DEFINE JUMP AS rate > 1.03 * PREV(rate)
);

CREATE VIEW other_symbols AS
SELECT live.currency, live.day, count(*) AS earlier_jumps, string_agg(past.currency, ' ') AS currencies
FROM jumps AS live JOIN jumps AS past ON live.currency <> past.currency RECENCY INTERVAL '10' DAY
GROUP BY live;

SELECT * FROM other_symbols ORDER BY day DESC, currency LIMIT 5;
