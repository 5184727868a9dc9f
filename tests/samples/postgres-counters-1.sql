CREATE TABLE midline_counters_version AS SELECT 1 AS version;
CREATE TABLE midline_counters (
    key bytea PRIMARY KEY, requests bigint NOT NULL, dollars float8 NOT NULL, expires float8 NOT NULL
);
CREATE INDEX ON midline_counters (expires);
INSERT INTO midline_counters VALUES ('key', 2, 0.5, 1e12);
