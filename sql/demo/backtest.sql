-- A slide: the euro loses over 2% against a currency, on one day or several in a row.
CREATE VIEW slides AS
SELECT * FROM rates MATCH_RECOGNIZE (
  PARTITION BY currency
  ORDER BY day
  MEASURES LAST(FALL.day) AS day,
           count(FALL.*) AS days,
           round(100 * (LAST(FALL.rate) / TOP.rate - 1), 1) AS percent
  PATTERN (TOP FALL+) WITHIN INTERVAL '14' DAY
  DEFINE FALL AS rate < 0.98 * PREV(rate)
);

SELECT * FROM slides ORDER BY percent LIMIT 4;
