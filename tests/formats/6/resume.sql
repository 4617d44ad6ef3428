SELECT * FROM hours;
ALTER STREAM trades CLOSE;
FLUSH;
SELECT symbol, total::NUMERIC(8, 2) AS total, began FROM falls;
