-- The queue's own schedule takes the place of River's jobs. The first release can go on working in this schema:
-- nothing is taken away, and no table into which it inserts without naming the columns has gained one.

-- The instances that know this schema. A live one without a row here is of the first release.
CREATE TABLE retry_members (id TEXT PRIMARY KEY, encrypts BOOLEAN NOT NULL);
-- Facts about the store as a whole, each of which holds if it has a row.
CREATE TABLE retry_flags (name TEXT PRIMARY KEY);

ALTER TABLE retry_deliveries ADD due_at INTEGER;                      -- when its next attempt may start; NULL while it waits in its line
ALTER TABLE retry_deliveries ADD claim INTEGER;                       -- with instance, names the one attempt that may write its outcome
ALTER TABLE retry_deliveries ADD group_name TEXT NOT NULL DEFAULT ''; -- whom it is for
ALTER TABLE retry_deliveries ADD hold TEXT NOT NULL DEFAULT '';       -- the hash of what has held it back, if anything has
ALTER TABLE retry_deliveries ADD size INTEGER NOT NULL DEFAULT 0;     -- of its request's body, while that is kept
ALTER TABLE retry_deliveries ADD label_bits INTEGER NOT NULL DEFAULT 0; -- four for each of its rows in retry_labels
ALTER TABLE retry_deliveries ADD ended_at INTEGER;
ALTER TABLE retry_deliveries ADD redelivered_at INTEGER;

DROP TRIGGER retry_count_insert;
DROP TRIGGER retry_count_update;
DROP TRIGGER retry_count_delete;
UPDATE retry_deliveries SET size = coalesce((SELECT length(sealed) FROM retry_requests r WHERE r.seq = retry_deliveries.seq), 0)
    WHERE state <> 'delivered';

CREATE INDEX retry_deliveries_due ON retry_deliveries (queue, group_name, hold, due_at, seq) WHERE state = 'pending' AND due_at IS NOT NULL;
CREATE INDEX retry_deliveries_turn ON retry_deliveries (line) WHERE line IS NOT NULL AND due_at IS NOT NULL;
CREATE INDEX retry_deliveries_owner ON retry_deliveries (instance) WHERE instance IS NOT NULL;
CREATE INDEX retry_deliveries_job ON retry_deliveries (seq) WHERE job IS NOT NULL;
CREATE INDEX retry_deliveries_kept ON retry_deliveries (queue, seq) WHERE state = 'delivered' AND size > 0;

-- A delivery in flight counts as pending, so that a claim changes no count.
ALTER TABLE retry_counts ADD bytes INTEGER NOT NULL DEFAULT 0;
DELETE FROM retry_counts;
INSERT INTO retry_counts SELECT queue, replace(state, 'delivering', 'pending'), count(*), sum(size) FROM retry_deliveries GROUP BY 1, 2;
CREATE TRIGGER retry_count_insert AFTER INSERT ON retry_deliveries BEGIN
    INSERT INTO retry_counts VALUES (new.queue, replace(new.state, 'delivering', 'pending'), 1, new.size)
        ON CONFLICT DO UPDATE SET n = n + 1, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER retry_count_update AFTER UPDATE OF state, size ON retry_deliveries
WHEN old.size <> new.size OR replace(old.state, 'delivering', 'pending') <> replace(new.state, 'delivering', 'pending') BEGIN
    UPDATE retry_counts SET n = n - 1, bytes = bytes - old.size WHERE queue = old.queue AND state = replace(old.state, 'delivering', 'pending');
    INSERT INTO retry_counts VALUES (new.queue, replace(new.state, 'delivering', 'pending'), 1, new.size)
        ON CONFLICT DO UPDATE SET n = n + 1, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER retry_count_delete AFTER DELETE ON retry_deliveries BEGIN
    UPDATE retry_counts SET n = n - 1, bytes = bytes - old.size WHERE queue = old.queue AND state = replace(old.state, 'delivering', 'pending');
END;

-- The same for each group, without the delivered ones. A row that comes to nothing is deleted.
CREATE TABLE retry_group_counts (
    queue TEXT, group_name TEXT, state TEXT, n INTEGER NOT NULL, bytes INTEGER NOT NULL, PRIMARY KEY (queue, group_name, state)
) WITHOUT ROWID;
INSERT INTO retry_group_counts SELECT queue, '', state, n, bytes FROM retry_counts WHERE state <> 'delivered';
CREATE TRIGGER retry_group_count_insert AFTER INSERT ON retry_deliveries WHEN new.state <> 'delivered' BEGIN
    INSERT INTO retry_group_counts VALUES (new.queue, new.group_name, replace(new.state, 'delivering', 'pending'), 1, new.size)
        ON CONFLICT DO UPDATE SET n = n + 1, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER retry_group_count_update AFTER UPDATE OF state, size ON retry_deliveries
WHEN old.size <> new.size OR replace(old.state, 'delivering', 'pending') <> replace(new.state, 'delivering', 'pending') BEGIN
    UPDATE retry_group_counts SET n = n - 1, bytes = bytes - old.size
        WHERE queue = old.queue AND group_name = old.group_name AND state = replace(old.state, 'delivering', 'pending');
    INSERT INTO retry_group_counts SELECT new.queue, new.group_name, replace(new.state, 'delivering', 'pending'), 1, new.size
        WHERE new.state <> 'delivered' ON CONFLICT DO UPDATE SET n = n + 1, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER retry_group_count_delete AFTER DELETE ON retry_deliveries WHEN old.state <> 'delivered' BEGIN
    UPDATE retry_group_counts SET n = n - 1, bytes = bytes - old.size
        WHERE queue = old.queue AND group_name = old.group_name AND state = replace(old.state, 'delivering', 'pending');
END;
CREATE TRIGGER retry_group_count_empty AFTER UPDATE ON retry_group_counts WHEN new.n = 0 BEGIN
    DELETE FROM retry_group_counts WHERE queue = new.queue AND group_name = new.group_name AND state = new.state;
END;

-- A group has a row only if it has failed or been paused, and until it has no deliveries left.
CREATE TABLE retry_groups (
    queue         TEXT,
    group_name    TEXT,
    failing_since INTEGER,                    -- its first failure since its last success
    held_until    INTEGER NOT NULL DEFAULT 0, -- the end of the wait that a hint has asked for
    paused_at     INTEGER,
    paused_for    INTEGER NOT NULL DEFAULT 0, -- the sum of the pauses that have ended
    PRIMARY KEY (queue, group_name)
) WITHOUT ROWID;

-- A large body is written and deleted a part at a time. One that no row owns is deleted after staged_until.
CREATE TABLE retry_bodies (
    id           TEXT PRIMARY KEY,
    staged_until INTEGER NOT NULL,
    request      INTEGER REFERENCES retry_requests ON DELETE SET NULL,
    response     INTEGER REFERENCES retry_responses ON DELETE SET NULL,
    answer       TEXT REFERENCES retry_keys ON DELETE SET NULL
);
CREATE INDEX retry_bodies_request ON retry_bodies (request) WHERE request IS NOT NULL;
CREATE INDEX retry_bodies_response ON retry_bodies (response) WHERE response IS NOT NULL;
CREATE INDEX retry_bodies_answer ON retry_bodies (answer) WHERE answer IS NOT NULL;
CREATE INDEX retry_bodies_unowned ON retry_bodies (staged_until) WHERE request IS NULL AND response IS NULL AND answer IS NULL;
CREATE TABLE retry_parts (body TEXT NOT NULL REFERENCES retry_bodies, n INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (body, n));

-- A search reads this index alone, but for the few rows that have the bits of its labels.
DROP INDEX retry_deliveries_state;
CREATE INDEX retry_deliveries_state ON retry_deliveries (queue, state, seq, ended_at, accepted_at, label_bits, group_name);

-- A delivery's labels are in its record. This finds them, by the hash of the queue, the label's name and its value.
-- Its group counts as a label with the empty name.
CREATE TABLE retry_labels (label INTEGER, seq INTEGER REFERENCES retry_deliveries ON DELETE CASCADE, PRIMARY KEY (label, seq)) WITHOUT ROWID;
CREATE INDEX retry_labels_seq ON retry_labels (seq, label);

-- The start of a delivery's latest answer, if its queue shows content.
CREATE TABLE retry_excerpts (seq INTEGER PRIMARY KEY REFERENCES retry_deliveries ON DELETE CASCADE, sealed BLOB NOT NULL);

ALTER TABLE retry_keys ADD claimed_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE retry_keys ADD keep_unknown INTEGER;           -- takes the place of ttl if the outcome is unknown
ALTER TABLE retry_keys ADD cause TEXT NOT NULL DEFAULT ''; -- of that
ALTER TABLE retry_keys ADD labels TEXT;                    -- JSON
UPDATE retry_keys SET claimed_at = expires_at - ttl WHERE state = 'unknown' AND expires_at IS NOT NULL;
DROP INDEX retry_keys_unknown;
CREATE INDEX retry_keys_unknown ON retry_keys (name, claimed_at, id) WHERE state = 'unknown';
CREATE INDEX retry_keys_claimed ON retry_keys (name, claimed_at, id);

-- What one instance holds of a shared limit, at one upstream and for one key.
CREATE TABLE retry_limits (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,    -- the hash of the transport's name and the limit
    quota       TEXT NOT NULL,    -- the hash of the upstream and the key
    instance    TEXT NOT NULL,
    record      TEXT NOT NULL,    -- JSON
    valid_until INTEGER NOT NULL, -- no attempt starts under it after this
    expires_at  INTEGER NOT NULL
);
CREATE INDEX retry_limits_quota ON retry_limits (name, quota);
CREATE INDEX retry_limits_expiry ON retry_limits (expires_at);
