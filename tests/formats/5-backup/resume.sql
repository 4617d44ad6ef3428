INSERT INTO trades VALUES ('2020-01-01 10:07', 'c', 1), ('2020-01-01 10:08', 'a', 3), ('2020-01-01 10:09', 'a', 4);
FLUSH;
SELECT *, _time, _position FROM falls;
