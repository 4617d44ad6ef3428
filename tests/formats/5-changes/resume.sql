SET reprise.write_id = 'feed:1';
INSERT INTO trades VALUES ('2020-01-01 10:03', 1);
INSERT INTO strict VALUES ('2020-01-01 09:30', 11), ('2020-01-01 10:30', 12);
FLUSH;
SELECT name, state FROM reprise.queries ORDER BY name;
SELECT name, row_count, late_count, watermark FROM reprise.streams ORDER BY name;
SELECT * FROM fees;
SELECT * FROM broken;
SELECT *, _position FROM doubled;
