-- The tables and columns mean what they do in ../sqlite/002.sql.

CREATE TABLE retry_members (id text PRIMARY KEY, encrypts boolean NOT NULL);
CREATE TABLE retry_flags (name text PRIMARY KEY);

ALTER TABLE retry_deliveries
    ADD due_at bigint,
    ADD claim bigint,
    ADD group_name text COLLATE "C" NOT NULL DEFAULT '',
    ADD hold text COLLATE "C" NOT NULL DEFAULT '',
    ADD size bigint NOT NULL DEFAULT 0,
    ADD label_bits bigint NOT NULL DEFAULT 0,
    ADD ended_at bigint,
    ADD redelivered_at bigint;

DROP TRIGGER retry_count ON retry_deliveries;
UPDATE retry_deliveries d SET size = length(r.sealed) FROM retry_requests r WHERE r.seq = d.seq AND d.state <> 'delivered';

CREATE INDEX retry_deliveries_due ON retry_deliveries (queue, group_name, hold, due_at, seq) WHERE state = 'pending' AND due_at IS NOT NULL;
CREATE INDEX retry_deliveries_turn ON retry_deliveries (line) WHERE line IS NOT NULL AND due_at IS NOT NULL;
CREATE INDEX retry_deliveries_owner ON retry_deliveries (instance) WHERE instance IS NOT NULL;
CREATE INDEX retry_deliveries_job ON retry_deliveries (seq) WHERE job IS NOT NULL;
CREATE INDEX retry_deliveries_kept ON retry_deliveries (queue, seq) WHERE state = 'delivered' AND size > 0;

-- The bytes stand apart. To alter retry_counts would deadlock with a running first release, which locks the two tables in either order.
CREATE TABLE retry_bytes (queue text, state text, bytes bigint NOT NULL, PRIMARY KEY (queue, state));
INSERT INTO retry_bytes SELECT queue, replace(state, 'delivering', 'pending'), sum(size) FROM retry_deliveries GROUP BY 1, 2;
DELETE FROM retry_counts;
INSERT INTO retry_counts SELECT queue, replace(state, 'delivering', 'pending'), 0, count(*) FROM retry_deliveries GROUP BY 1, 2;

CREATE TABLE retry_group_counts (
    queue text, group_name text COLLATE "C", state text, n bigint NOT NULL, bytes bigint NOT NULL, PRIMARY KEY (queue, group_name, state)
);
CREATE INDEX retry_group_counts_empty ON retry_group_counts (queue) WHERE n = 0 AND bytes = 0;
INSERT INTO retry_group_counts SELECT queue, '', state, n, bytes FROM retry_counts JOIN retry_bytes USING (queue, state) WHERE state <> 'delivered';

CREATE TABLE retry_groups (
    queue text,
    group_name text COLLATE "C",
    failing_since bigint,
    held_until bigint NOT NULL DEFAULT 0,
    paused_at bigint,
    paused_for bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, group_name)
);

-- A change only adds a row here, and once a second these are folded into the counts. A row that every
-- request updated would leave a version each time for as long as a backup holds its snapshot.
CREATE TABLE retry_count_changes (
    queue text NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    state text NOT NULL,
    n integer NOT NULL,
    bytes bigint NOT NULL,
    at bigint NOT NULL DEFAULT extract(epoch FROM clock_timestamp()) * 1000
);
CREATE INDEX retry_count_changes_at ON retry_count_changes (at);
CREATE OR REPLACE FUNCTION retry_count() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO retry_count_changes (queue, group_name, state, n, bytes)
    SELECT queue, coalesce(new.group_name, old.group_name), replace(state, 'delivering', 'pending'), n, n * size
    FROM (VALUES (old.queue, old.state, -1, old.size), (new.queue, new.state, 1, new.size)) AS change (queue, state, n, size)
    WHERE queue IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER retry_count AFTER INSERT OR DELETE ON retry_deliveries FOR EACH ROW EXECUTE FUNCTION retry_count();
CREATE TRIGGER retry_count_update AFTER UPDATE OF state, size ON retry_deliveries FOR EACH ROW
    WHEN (old.size <> new.size OR replace(old.state, 'delivering', 'pending') <> replace(new.state, 'delivering', 'pending'))
    EXECUTE FUNCTION retry_count();

CREATE TABLE retry_bodies (
    id text PRIMARY KEY,
    staged_until bigint NOT NULL,
    request bigint REFERENCES retry_requests ON DELETE SET NULL,
    response bigint REFERENCES retry_responses ON DELETE SET NULL,
    answer text REFERENCES retry_keys ON DELETE SET NULL
);
CREATE INDEX retry_bodies_request ON retry_bodies (request) WHERE request IS NOT NULL;
CREATE INDEX retry_bodies_response ON retry_bodies (response) WHERE response IS NOT NULL;
CREATE INDEX retry_bodies_answer ON retry_bodies (answer) WHERE answer IS NOT NULL;
CREATE INDEX retry_bodies_unowned ON retry_bodies (staged_until) WHERE request IS NULL AND response IS NULL AND answer IS NULL;
CREATE TABLE retry_parts (body text NOT NULL REFERENCES retry_bodies, n integer NOT NULL, data bytea NOT NULL, PRIMARY KEY (body, n));

DROP INDEX retry_deliveries_state;
CREATE INDEX retry_deliveries_state ON retry_deliveries (queue, state, seq) INCLUDE (ended_at, accepted_at, label_bits, group_name);

CREATE TABLE retry_labels (label bigint, seq bigint REFERENCES retry_deliveries ON DELETE CASCADE, PRIMARY KEY (label, seq));
CREATE INDEX retry_labels_seq ON retry_labels (seq, label);

CREATE TABLE retry_excerpts (seq bigint PRIMARY KEY REFERENCES retry_deliveries ON DELETE CASCADE, sealed bytea NOT NULL);

ALTER TABLE retry_keys
    ADD claimed_at bigint NOT NULL DEFAULT 0,
    ADD keep_unknown bigint,
    ADD cause text NOT NULL DEFAULT '',
    ADD labels text;
UPDATE retry_keys SET claimed_at = expires_at - ttl WHERE state = 'unknown' AND expires_at IS NOT NULL;
DROP INDEX retry_keys_unknown;
CREATE INDEX retry_keys_unknown ON retry_keys (name, claimed_at, id) WHERE state = 'unknown';
CREATE INDEX retry_keys_claimed ON retry_keys (name, claimed_at, id);

CREATE TABLE retry_limits (
    id text PRIMARY KEY,
    name text NOT NULL,
    quota text NOT NULL,
    instance text NOT NULL,
    record text NOT NULL,
    valid_until bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE INDEX retry_limits_quota ON retry_limits (name, quota);
CREATE INDEX retry_limits_expiry ON retry_limits (expires_at);
