SELECT * FROM trades;
SELECT name, row_count, watermark FROM reprise.streams WHERE name = 'trades';
SELECT kafka_partition, next_offset, latest FROM reprise.kafka_partitions;
SELECT kafka_partition, kafka_offset, message FROM trades_rejects;
ALTER STREAM trades CLOSE;
FLUSH;
SELECT *, _time, _position FROM falls;
DROP STREAM trades CASCADE;
SELECT count(*) AS left FROM reprise.streams;
