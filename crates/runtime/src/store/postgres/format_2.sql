-- What is kept beside a stream for a time, and then erased: a decision's temporary values.
CREATE TABLE macp.attachments (
    stream text COLLATE "C" PRIMARY KEY,
    value  bytea NOT NULL
);

-- A null `value` erases.
CREATE TYPE macp.attachment AS (write integer, value bytea);

-- `macp.append`, for a batch that also changes attachments.
CREATE FUNCTION macp.append_attaching(
    locks macp.lock[], writes macp.write[], new_records macp.new_record[], changes macp.attachment[]
) RETURNS TABLE (refused integer, fault text, store_time bigint) LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    stopped integer[] := '{}';
    change  macp.attachment;
BEGIN
    FOR refused, fault, store_time IN SELECT * FROM macp.append(locks, writes, new_records) LOOP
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
