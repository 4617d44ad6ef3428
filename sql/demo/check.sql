-- Do the alerts agree with a backtest of all the years?
SELECT count(*) AS slides, count(*) FILTER (WHERE live.day IS NULL OR test.day IS NULL) AS differences
FROM alerts AS live FULL JOIN slides AS test USING (currency, day, days, percent);
