-- The two most requested pages of each hour, from the raw lines of a web log.
-- A regular expression takes the path, without its query string, from each GET that succeeded.
CREATE STREAM log (ts TIMESTAMP, line TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);

INSERT INTO log VALUES
  ('2026-01-05 12:01', '"GET /docs HTTP/1.1" 200 512'), ('2026-01-05 12:02', '"GET /prices?plan=2 HTTP/1.1" 200 90'),
  ('2026-01-05 12:03', '"GET /missing HTTP/1.1" 404 0'), ('2026-01-05 12:04', '"GET /prices HTTP/1.1" 200 90'),
  ('2026-01-05 12:05', '"POST /docs HTTP/1.1" 200 0'), ('2026-01-05 12:06', '"GET /jobs HTTP/1.1" 200 64'),
  ('2026-01-05 13:10', '"GET /jobs HTTP/1.1" 200 64');

CREATE VIEW requests AS
SELECT ts, regexp_match(line, '"GET ([^ ?]+)\S* HTTP/[\d.]+" 2\d\d')[1] AS page FROM log;

CREATE VIEW top_pages AS
SELECT window_end, page, count(*) AS hits,
       row_number() OVER (PARTITION BY window_end ORDER BY count(*) DESC, page) AS place
FROM TUMBLE(requests, ts, INTERVAL '1' HOUR)
WHERE page IS NOT NULL
GROUP BY window_start, window_end, page
QUALIFY place <= 2;

SELECT * FROM top_pages ORDER BY window_end, place;
-- 2026-01-05 13:00:00,/prices,2,1
-- 2026-01-05 13:00:00,/docs,1,2
-- 2026-01-05 14:00:00,/jobs,1,1
