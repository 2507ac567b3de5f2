-- The tables are those of the SQLite store, so a store is copied row for row.
CREATE TABLE macp.meta (
    name  text PRIMARY KEY,
    value text NOT NULL
);

CREATE SEQUENCE macp.sequence;
SELECT nextval('macp.sequence');

CREATE TABLE macp.records (
    sequence  bigint  NOT NULL,
    stream    bigint  NOT NULL,
    position  bigint  NOT NULL,
    announced boolean NOT NULL,
    hash      bytea   NOT NULL,
    body      bytea   NOT NULL,
    PRIMARY KEY (stream, position)
);
CREATE UNIQUE INDEX feed ON macp.records (sequence) WHERE announced;

-- The spare room lets most appends move `position` without touching an index.
CREATE TABLE macp.streams (
    key          bigint PRIMARY KEY,
    name         text COLLATE "C" NOT NULL UNIQUE,
    position     bigint NOT NULL,
    discarded    bigint NOT NULL DEFAULT 0,
    due_at       bigint,
    active_until bigint,
    began        bigint NOT NULL
) WITH (fillfactor = 80);
CREATE INDEX streams_by_deadline ON macp.streams (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX streams_by_activity ON macp.streams (active_until) WHERE active_until IS NOT NULL;

CREATE TABLE macp.labels (
    label  bigint NOT NULL,
    began  bigint NOT NULL,
    stream bigint NOT NULL,
    PRIMARY KEY (label, began, stream)
);

CREATE TABLE macp.notes (
    name    text COLLATE "C" PRIMARY KEY,
    value   bytea  NOT NULL,
    expires bigint NOT NULL
);
CREATE INDEX notes_by_expiry ON macp.notes (expires);

CREATE FUNCTION macp.now() RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint
$$;

-- Numbers are drawn before their commit, so they do not become visible in order. Before it draws
-- any, an append therefore takes a lock that names the last number drawn. All numbers up to the
-- least such name are settled: committed, or never to be.
CREATE FUNCTION macp.hold_feed() RETURNS void LANGUAGE sql VOLATILE AS $$
    SELECT pg_advisory_xact_lock_shared((x'4d46'::bigint << 48) | last_value) FROM macp.sequence
$$;

-- The sequence must be read before the locks, and the records after both.
CREATE FUNCTION macp.settled() RETURNS bigint LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    drawn bigint := last_value FROM macp.sequence;
BEGIN
    RETURN least(drawn, (
        SELECT min(((classid::bigint & 65535) << 32) | objid::bigint) FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = x'4d46'::bigint
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ));
END $$;

CREATE TYPE macp.lock AS (key bigint, exclusive boolean);
CREATE TYPE macp.write AS (
    append integer, name text, expected bigint, records integer, first_record integer,
    indexed boolean, began bigint, due_at bigint, active_until bigint, added bigint[], removed bigint[],
    replaces_history boolean, quota_label bigint, quota bigint, valid_until bigint
);
CREATE TYPE macp.new_record AS (write integer, position bigint, announced boolean, hash bytea, body bytea);

-- Makes a batch of appends that do not depend on each other, and returns the writes that were
-- refused. Each refusal stops only its own append. It is one statement, so a node that hangs
-- or dies holds no lock. Locks come in one order, so batches cannot deadlock.
CREATE FUNCTION macp.append(locks macp.lock[], writes macp.write[], new_records macp.new_record[])
RETURNS TABLE (refused integer, fault text, store_time bigint) LANGUAGE plpgsql VOLATILE
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    numbers bigint[];
    keys    bigint[];
    faults  text[];
    stopped integer[];
BEGIN
    PERFORM CASE WHEN l.exclusive THEN pg_advisory_xact_lock(l.key) ELSE pg_advisory_xact_lock_shared(l.key) END
    FROM unnest(locks) l;
    store_time := macp.now();
    PERFORM macp.hold_feed();
    numbers := ARRAY(SELECT nextval('macp.sequence') FROM generate_series(1, cardinality(new_records)));

    SELECT array_agg(j.key ORDER BY j.ordinality), array_agg(j.fault ORDER BY j.ordinality),
        coalesce(array_agg(j.append) FILTER (WHERE j.fault IS NOT NULL), '{}')
    INTO keys, faults, stopped
    FROM (
        SELECT w.ordinality, w.append, coalesce(s.key, numbers[w.first_record], 0) AS key, CASE
            WHEN coalesce(s.position, 0) <> w.expected THEN 'conflict'
            WHEN w.valid_until <= store_time THEN 'lapsed'
            WHEN w.quota IS NOT NULL AND w.quota <= (
                SELECT count(*) FROM (SELECT FROM macp.labels WHERE label = w.quota_label LIMIT w.quota) held
            ) THEN 'quota'
        END AS fault
        FROM unnest(writes) WITH ORDINALITY w LEFT JOIN macp.streams s ON s.name = w.name COLLATE "C"
    ) j;
    -- A key of 0 marks a write that leaves its stream alone.
    keys := ARRAY(
        SELECT CASE WHEN w.records = 0 OR w.append = ANY (stopped) THEN 0 ELSE keys[w.ordinality] END
        FROM unnest(writes) WITH ORDINALITY w
    );

    WITH made AS (
        SELECT w.*, keys[w.ordinality] AS key FROM unnest(writes) WITH ORDINALITY w WHERE keys[w.ordinality] <> 0
    ), created AS (
        INSERT INTO macp.streams (key, name, position, due_at, active_until, began)
        SELECT key, name, records, due_at, active_until, began FROM made WHERE expected = 0
    ), moved AS (
        UPDATE macp.streams s SET
            position     = m.expected + m.records,
            discarded    = CASE WHEN m.replaces_history THEN m.expected ELSE s.discarded END,
            due_at       = CASE WHEN m.indexed THEN m.due_at ELSE s.due_at END,
            active_until = CASE WHEN m.indexed THEN m.active_until ELSE s.active_until END
        FROM made m WHERE s.key = m.key AND m.expected > 0
    ), unlabelled AS (
        DELETE FROM macp.labels WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM macp.labels WHERE label = old AND began = m.began AND stream = m.key)
            FROM made m, unnest(m.removed) old WHERE old <> ALL (m.added)
        ))
    ), labelled AS (
        INSERT INTO macp.labels SELECT new, began, key FROM made, unnest(added) new ON CONFLICT DO NOTHING
    ), replaced AS (
        DELETE FROM macp.records r USING made m WHERE m.replaces_history AND r.stream = m.key AND r.position <= m.expected
    )
    INSERT INTO macp.records
    SELECT numbers[r.ordinality], keys[r.write], r.position, r.announced, r.hash, r.body
    FROM unnest(new_records) WITH ORDINALITY r WHERE keys[r.write] <> 0;

    RETURN QUERY SELECT f.ordinality::integer, f.f, store_time FROM unnest(faults) WITH ORDINALITY f WHERE f.f IS NOT NULL;
END $$;

-- The streams that have a label of each group, the newest first. The groups take turns to seek
-- the place that the last one found, so a rare label skips over a common one.
CREATE FUNCTION macp.search(
    wanted bigint[], groups integer[], group_count integer, earliest bigint,
    bound_began bigint, bound_key bigint, most bigint
) RETURNS TABLE (found_name text, found_began bigint, found_key bigint, found_due bigint) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    turn     bigint  := 0;
    agreeing integer := 0;
BEGIN
    WHILE most > 0 AND group_count > 0 LOOP
        SELECT l.began, l.stream INTO found_began, found_key
        FROM unnest(wanted, groups) AS w (label, number), LATERAL (
            SELECT began, stream FROM macp.labels
            WHERE label = w.label AND (began, stream) <= (bound_began, bound_key)
            ORDER BY began DESC, stream DESC LIMIT 1
        ) l
        WHERE w.number = turn % group_count ORDER BY l.began DESC, l.stream DESC LIMIT 1;
        EXIT WHEN NOT FOUND OR found_began < earliest;
        agreeing := CASE WHEN (found_began, found_key) = (bound_began, bound_key) THEN agreeing + 1 ELSE 1 END;
        bound_began := found_began;
        bound_key := found_key;
        turn := turn + 1;
        IF agreeing = group_count THEN
            SELECT name, due_at INTO STRICT found_name, found_due FROM macp.streams WHERE key = found_key;
            RETURN NEXT;
            bound_key := bound_key - 1;
            agreeing := 0;
            most := most - 1;
        END IF;
    END LOOP;
END $$;
