-- A purchase funnel: a view, then a cart, then a purchase, within half an hour and with anything in between.
-- The gaps are reluctant, so a match ends at the first purchase.
CREATE STREAM clicks (ts TIMESTAMP, visitor INT, action TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);

INSERT INTO clicks VALUES
  ('2026-01-05 12:00', 1, 'view'), ('2026-01-05 12:01', 2, 'view'), ('2026-01-05 12:02', 1, 'search'),
  ('2026-01-05 12:03', 1, 'cart'), ('2026-01-05 12:04', 2, 'cart'), ('2026-01-05 12:09', 1, 'buy'),
  ('2026-01-05 12:45', 2, 'buy');

CREATE VIEW funnel AS
SELECT * FROM clicks MATCH_RECOGNIZE (
  PARTITION BY visitor
  ORDER BY ts
  MEASURES bought.ts - viewed.ts AS took, count(*) AS clicks
  PATTERN (viewed other*? carted other*? bought) WITHIN INTERVAL '30' MINUTE
  DEFINE viewed AS action = 'view', carted AS action = 'cart', bought AS action = 'buy'
);

SELECT * FROM funnel;
-- 1,00:09:00,4
