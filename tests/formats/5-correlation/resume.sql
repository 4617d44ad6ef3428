CHECKPOINT;
INSERT INTO trades VALUES ('2020-01-05 10:31', 'a', 10), ('2020-01-05 10:31', 'b', 6), ('2020-01-05 10:32', 'b', 1), ('2020-01-05 10:33', 'b', 3);
FLUSH;
SELECT name, strategy FROM reprise.queries;
SELECT count(*) AS trades FROM trades;
SELECT * FROM chosen;
SELECT * FROM gated;
SELECT * FROM uncached;
