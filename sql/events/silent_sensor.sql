-- A sensor that sends nothing for five minutes. There is one alert for each silence, however long it lasts.
CREATE STREAM readings (ts TIMESTAMP, sensor TEXT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH (idle_timeout = '1 minute');

INSERT INTO readings VALUES
  ('2026-01-05 12:00', 'attic'), ('2026-01-05 12:00', 'cellar'), ('2026-01-05 12:02', 'cellar'),
  ('2026-01-05 12:04', 'attic'), ('2026-01-05 12:08', 'attic'), ('2026-01-05 12:12', 'attic');

CREATE VIEW silent_sensor AS
SELECT * FROM readings MATCH_RECOGNIZE (
  PARTITION BY sensor
  ORDER BY ts
  MEASURES heard.ts AS last_heard, MATCH_DECIDED_AT() AS alert
  PATTERN (heard TIMEOUT) WITHIN INTERVAL '5' MINUTE
  DEFINE heard AS true
);

SELECT * FROM silent_sensor;
-- cellar,2026-01-05 12:02:00,2026-01-05 12:07:00
