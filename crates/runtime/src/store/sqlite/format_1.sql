CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- The log. `sequence` is the order of commits across all streams, so a commit dirties only the
-- table's last pages however many sessions it spans.
CREATE TABLE records (
    sequence  INTEGER PRIMARY KEY,
    stream    INTEGER NOT NULL,
    position  INTEGER NOT NULL,
    announced INTEGER NOT NULL,
    hash      BLOB NOT NULL,
    body      BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX records_by_stream ON records (stream, position);

-- `key` is the sequence of the stream's first record. Names are random but keys ascend, which keeps
-- the index entries of live streams together.
-- `position` is the stream's end: appends are conditional on it, and it shows up a lost tail.
CREATE TABLE streams (
    key          INTEGER PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE,
    position     INTEGER NOT NULL,
    discarded    INTEGER NOT NULL DEFAULT 0,
    due_at       INTEGER,
    active_until INTEGER,
    began        INTEGER NOT NULL
) STRICT;
CREATE INDEX streams_by_deadline ON streams (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX streams_by_activity ON streams (active_until) WHERE active_until IS NOT NULL;

CREATE TABLE labels (
    label  INTEGER NOT NULL,
    began  INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    PRIMARY KEY (label, began, stream)
) STRICT, WITHOUT ROWID;

-- Housekeeping. Losing it signs people out, and makes webhooks start from the present.
CREATE TABLE notes (
    name    TEXT PRIMARY KEY,
    value   BLOB NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX notes_by_expiry ON notes (expires);
