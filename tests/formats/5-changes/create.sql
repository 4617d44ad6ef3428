CREATE STREAM trades (ts TIMESTAMP, price INT, WATERMARK FOR ts AS ts);
CREATE STREAM strict (ts TIMESTAMP, price INT, WATERMARK FOR ts AS ts) WITH (on_late = 'error');
CREATE CONTINUOUS QUERY broken AS SELECT 100 / price AS share FROM trades;
CREATE CONTINUOUS QUERY prices AS SELECT price FROM trades;
INSERT INTO trades VALUES ('2020-01-01 10:00', 5), ('2020-01-01 10:01', 0);
INSERT INTO trades VALUES ('2020-01-01 09:00', 99);
FLUSH; CHECKPOINT;

-- These are only in the log.
INSERT INTO trades VALUES ('2020-01-01 09:01', 98);
SET reprise.write_id = 'feed:1';
INSERT INTO trades VALUES ('2020-01-01 10:02', 7);
SET reprise.write_id = 'feed:1';
INSERT INTO trades VALUES ('2020-01-01 10:02', 7);
CREATE TABLE fees AS SELECT value::INT AS fee FROM generate_series(1, 3);
DELETE FROM fees WHERE fee = 2;
CREATE VIEW doomed AS SELECT * FROM trades;
CREATE CONTINUOUS QUERY cascaded AS SELECT * FROM doomed;
DROP VIEW doomed CASCADE;
CREATE CONTINUOUS QUERY failing FROM START AS SELECT 100 / (price - 7) AS share FROM trades;
SET reprise.engine = general;
CREATE CONTINUOUS QUERY doubled FROM START AS SELECT price + price AS price FROM prices;
ALTER CONTINUOUS QUERY prices PAUSE;
ALTER CONTINUOUS QUERY prices RESUME;
CREATE STREAM ended (ts TIMESTAMP, WATERMARK FOR ts AS ts);
CREATE CONTINUOUS QUERY finished AS SELECT ts FROM ended;
ALTER STREAM ended CLOSE;
ALTER STREAM strict ADVANCE WATERMARK TO '2020-01-01 08:00';
FLUSH;
-- Later formats refuse this, since `strict` is behind the results that `doubled` reads.
CREATE OR REPLACE CONTINUOUS QUERY prices FROM START AS SELECT price FROM strict;
