-- What one euro bought, each working day since 1999.
CREATE STREAM rates (day DATE, currency TEXT, rate DOUBLE PRECISION, WATERMARK FOR day AS day);
