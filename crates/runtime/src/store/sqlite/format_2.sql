-- What is kept beside a stream for a time, and then erased: a decision's temporary values.
--
-- SQLite moves the first 4 KiB of a row between pages, and can leave copies behind. `padding` fills
-- those, so that `value` lies only on overflow pages, which stay put and are overwritten when freed.
CREATE TABLE attachments (
    stream  TEXT PRIMARY KEY,
    padding BLOB NOT NULL DEFAULT (zeroblob(4096)),
    value   BLOB NOT NULL
) STRICT;
