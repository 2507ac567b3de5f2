-- What is kept beside a stream for a time, and then erased: a decision's temporary values.
--
-- SQLite moves the first 4 KiB of a row between pages, and can leave copies behind. `padding` fills
-- those, so that `value` lies only on overflow pages, which stay put and are overwritten when freed.
CREATE TABLE attachments (
    stream  TEXT PRIMARY KEY,
    padding BLOB NOT NULL DEFAULT (zeroblob(4096)),
    value   BLOB NOT NULL
) STRICT;

-- The audit tree. A row never changes, and outlives its record. `sequence` is the record's.
CREATE TABLE leaves (
    leaf     INTEGER PRIMARY KEY,
    sequence INTEGER NOT NULL UNIQUE,
    stream   TEXT NOT NULL,
    position INTEGER NOT NULL,
    hash     BLOB NOT NULL,
    subtrees BLOB NOT NULL
) STRICT;

-- Changes to `labels` that are committed, and not made there yet. A row holds those of one commit.
-- `total` counts them together with those of the rows before.
CREATE TABLE backlog (
    total   INTEGER PRIMARY KEY,
    changes BLOB NOT NULL
) STRICT;

-- The series that have each label. A row may outlive the streams of its series.
CREATE TABLE series (
    label  INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (label, number)
) STRICT, WITHOUT ROWID;
