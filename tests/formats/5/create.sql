-- How `data` was made: on a server that was then killed, with a topic of two partitions at some port.
CREATE STREAM trades (ts TIMESTAMP, symbol TEXT, price INT, WATERMARK FOR ts AS ts)
WITH (kafka_brokers = '127.0.0.1:9092', kafka_topic = 'events', format = 'json');
CREATE CONTINUOUS QUERY falls FROM START AS SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES A.price - LAST(B.price) AS fall PATTERN (A B+) DEFINE B AS price < PREV(price));

-- Partition 0 got the prices 9 and 7 of 'a', at 10:00 and 10:01, and then the message `torn`. Partition 1 got 5 of 'b', at 10:02.
FLUSH; CHECKPOINT;

-- These are only in the log: partition 0 got 4 of 'a' at 10:03. Partition 1 got `{}`, and then 3 of 'b' at 10:05.
