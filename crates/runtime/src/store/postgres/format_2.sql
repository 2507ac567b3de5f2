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

-- The series that have each label. A row may outlive the streams of its series.
CREATE TABLE macp.series (
    label  bigint NOT NULL,
    number bigint NOT NULL,
    PRIMARY KEY (label, number)
);

-- Nodes that add the same row wait for each other. They cannot deadlock, because they go in one
-- order and take no lock afterwards.
CREATE FUNCTION macp.add_series(new_rows macp.series[]) RETURNS void LANGUAGE plpgsql VOLATILE
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    INSERT INTO macp.series SELECT * FROM unnest(new_rows) ORDER BY 1, 2 ON CONFLICT DO NOTHING;
END $$;

-- `macp.append_batch`, for a batch that also changes attachments or series.
CREATE FUNCTION macp.append_with(
    locks macp.lock[], writes macp.write[], new_records macp.new_record[],
    changes macp.attachment[], series_rows macp.series[]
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
    PERFORM macp.add_series(series_rows);
END $$;

CREATE TYPE macp.any_of AS (labels bigint[]);
CREATE TYPE macp.hit AS (name text, began bigint, key bigint, due_at bigint);

DROP FUNCTION macp.search;

-- The streams that have a label of each group, the newest first. The groups take turns to seek
-- the place that the last one found, so a rare label skips over a common one.
--
-- While that finds little, the series that have a label of each of `shared` are sought in the same
-- way, a step for each step. A series' streams in the scope have the label `scope` plus its number.
-- If all such labels are found first, only their streams are left to look at.
CREATE FUNCTION macp.search(
    all_of macp.any_of[], earliest bigint, bound_began bigint, bound_key bigint, most bigint,
    shared macp.any_of[], scope bigint, bound_number bigint, patience_per_hit bigint
) RETURNS SETOF macp.hit LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    hit             macp.hit;
    turn            integer  := 1;
    agreeing        integer  := 0;
    patience        bigint   := patience_per_hit;
    found_number    bigint;
    series_turn     integer  := 1;
    series_agreeing integer  := 0;
    series_labels   bigint[] := '{}';
BEGIN
    WHILE most > 0 LOOP
        SELECT l.began, l.stream INTO hit.began, hit.key FROM unnest((all_of[turn]).labels) wanted, LATERAL (
            SELECT began, stream FROM macp.labels
            WHERE label = wanted AND (began, stream) <= (bound_began, bound_key)
            ORDER BY began DESC, stream DESC LIMIT 1
        ) l ORDER BY l.began DESC, l.stream DESC LIMIT 1;
        EXIT WHEN NOT FOUND OR hit.began < earliest;
        agreeing := CASE WHEN (hit.began, hit.key) = (bound_began, bound_key) THEN agreeing + 1 ELSE 1 END;
        bound_began := hit.began;
        bound_key := hit.key;
        turn := turn % cardinality(all_of) + 1;
        IF agreeing = cardinality(all_of) THEN
            SELECT name, due_at INTO STRICT hit.name, hit.due_at FROM macp.streams WHERE key = hit.key;
            RETURN NEXT hit;
            bound_key := bound_key - 1;
            agreeing := 0;
            most := most - 1;
            patience := patience + patience_per_hit;
        ELSIF patience > 0 THEN
            patience := patience - 1;
        ELSIF scope IS NOT NULL THEN
            found_number := max((SELECT max(number) FROM macp.series WHERE label = wanted AND number BETWEEN 0 AND bound_number))
            FROM unnest((shared[series_turn]).labels) wanted;
            series_agreeing := CASE WHEN found_number = bound_number THEN series_agreeing + 1 ELSE 1 END;
            series_turn := series_turn % cardinality(shared) + 1;
            bound_number := found_number;
            IF series_agreeing = cardinality(shared) THEN
                series_agreeing := 0;
                bound_number := max(label) - scope FROM macp.labels WHERE label BETWEEN scope AND scope + found_number;
                IF bound_number = found_number THEN
                    series_labels := series_labels || (scope + found_number);
                    bound_number := bound_number - 1;
                END IF;
            END IF;
            IF bound_number IS NULL THEN
                RETURN QUERY SELECT * FROM macp.search_among(series_labels, all_of, earliest, bound_began, bound_key, most);
                RETURN;
            END IF;
        END IF;
    END LOOP;
END $$;

-- The same among the streams that have one of `among`, nearly all of which match. Those can be many
-- labels, so it takes a page from them at once, and does not seek in each for each stream.
CREATE FUNCTION macp.search_among(
    among bigint[], all_of macp.any_of[], earliest bigint, bound_began bigint, bound_key bigint, most bigint
) RETURNS SETOF macp.hit LANGUAGE plpgsql STABLE AS $$
DECLARE
    hit  macp.hit;
    page bigint := greatest(most, 100);
BEGIN
    LOOP
        FOR hit.began, hit.key IN
            SELECT DISTINCT l.began, l.stream FROM unnest(among) wanted, LATERAL (
                SELECT began, stream FROM macp.labels
                WHERE label = wanted AND (began, stream) <= (bound_began, bound_key) AND began >= earliest
                ORDER BY began DESC, stream DESC LIMIT page
            ) l ORDER BY l.began DESC, l.stream DESC LIMIT page
        LOOP
            bound_began := hit.began;
            bound_key := hit.key - 1;
            -- The offset keeps the planner from making it a join over all of each label's streams.
            CONTINUE WHEN EXISTS (
                SELECT FROM unnest(all_of) any_of WHERE NOT EXISTS (
                    SELECT FROM macp.labels WHERE label = ANY (any_of.labels) AND began = hit.began AND stream = hit.key
                    OFFSET 0
                )
            );
            SELECT name, due_at INTO STRICT hit.name, hit.due_at FROM macp.streams WHERE key = hit.key;
            RETURN NEXT hit;
            most := most - 1;
            IF most = 0 THEN
                RETURN;
            END IF;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
END $$;
