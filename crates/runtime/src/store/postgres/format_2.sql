-- A node of the first release that still runs can then write nothing. Some of its records would
-- stay out of the feed, and so out of the audit tree.
ALTER FUNCTION macp.append RENAME TO append_batch;

-- The audit tree. A row never changes, and outlives its record. `sequence` is the record's.
CREATE TABLE macp.leaves (
    leaf     bigint PRIMARY KEY,
    sequence bigint NOT NULL UNIQUE,
    stream   text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    hash     bytea  NOT NULL,
    subtrees bytea  NOT NULL
);

-- What is kept beside a stream for a time, and then erased: a decision's temporary values.
CREATE TABLE macp.attachments (
    stream text COLLATE "C" PRIMARY KEY,
    value  bytea NOT NULL
);

-- A null `value` erases.
CREATE TYPE macp.attachment AS (write integer, value bytea);

-- `macp.append_batch`, for a batch that also changes attachments.
CREATE FUNCTION macp.append_attaching(
    locks macp.lock[], writes macp.write[], new_records macp.new_record[], changes macp.attachment[]
) RETURNS TABLE (refused integer, fault text, store_time bigint) LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    stopped integer[] := '{}';
    change  macp.attachment;
BEGIN
    FOR refused, fault, store_time IN SELECT * FROM macp.append_batch(locks, writes, new_records) LOOP
        stopped := stopped || (writes[refused]).append;
        RETURN NEXT;
    END LOOP;
    FOREACH change IN ARRAY changes LOOP
        CONTINUE WHEN (writes[change.write]).append = ANY (stopped);
        IF change.value IS NULL THEN
            DELETE FROM macp.attachments WHERE stream = (writes[change.write]).name COLLATE "C";
        ELSE
            INSERT INTO macp.attachments VALUES ((writes[change.write]).name, change.value)
            ON CONFLICT (stream) DO UPDATE SET value = excluded.value;
        END IF;
    END LOOP;
END $$;
