CREATE TABLE midline_version AS SELECT 1 AS version;
CREATE TABLE midline_messages (
    conversation bytea, position integer, entry bytea NOT NULL, PRIMARY KEY (conversation, position)
);
CREATE TABLE midline_side (key bytea PRIMARY KEY, value bytea NOT NULL, owner bytea, expires float8 NOT NULL);
CREATE INDEX ON midline_side (expires);
INSERT INTO midline_messages VALUES ('first', 0, '{"role":"user","parts":[{"type":"text","text":"Hi"}]}');
INSERT INTO midline_side VALUES ('key', 'value', 'owner', 1e12);
