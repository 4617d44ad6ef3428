-- It runs through the archive, and goes on into new rows with no gap.
CREATE CONTINUOUS QUERY alerts FROM START AS SELECT * FROM slides;
