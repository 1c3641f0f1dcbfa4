-- Format 1. Times are seconds since 1970, UTC. A change here needs a migration in ledger.py.

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;  -- values are JSON

CREATE TABLE counters (
    name TEXT NOT NULL,
    label TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (name, label)
) WITHOUT ROWID;

CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    selection TEXT NOT NULL,  -- digests of the settings that decide which scenes are wanted,
    reading TEXT NOT NULL,    -- and how they are read
    is_stream INTEGER NOT NULL,  -- it announces a scene only once
    listed_at REAL,
    lag INTEGER,
    error TEXT
) WITHOUT ROWID;

CREATE TABLE scenes (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    item TEXT NOT NULL,
    acquired_at REAL,
    discovered_at REAL NOT NULL,
    round INTEGER,           -- scenes commit by round, then acquired_at, item and key; null while still being listed
    state TEXT NOT NULL,     -- pending, stored, thinned, quarantined
    allowance REAL,          -- the most chips that it may give; null until the feed outruns training
    attempts INTEGER NOT NULL DEFAULT 0,
    retry_at REAL NOT NULL DEFAULT 0,
    reason TEXT,
    platform TEXT,
    pass_at REAL,            -- acquired_at of the first scene of its pass
    fingerprint TEXT,        -- stands in for the pass where acquired_at is only the time of arrival
    crs TEXT,                -- null for a plain picture
    scaling TEXT,            -- JSON: each band's scale, offset and the rule that gave them
    mask TEXT,
    chips INTEGER NOT NULL DEFAULT 0,
    cells BLOB,              -- zlib of little-endian int64 pairs; outlives the chips, to recognise a reprocessing
    payload BLOB             -- zlib of the announcement; dropped once the scene is stored or thinned
);
CREATE INDEX scenes_in_order ON scenes (state, round, acquired_at, item, key);
CREATE INDEX scenes_by_pass ON scenes (platform, pass_at);
CREATE INDEX scenes_by_fingerprint ON scenes (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX scenes_in_quarantine ON scenes (source, item) WHERE state = 'quarantined';

CREATE TABLE shards (
    path TEXT PRIMARY KEY,     -- below buffer.zarr
    first_chip INTEGER UNIQUE, -- its chips have consecutive ids; null for a shard of the replay memory
    chips INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    checksum TEXT NOT NULL,    -- SHA-256 of its metadata; the data carries CRC-32C
    stored_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE chips (
    id INTEGER PRIMARY KEY,  -- in commit order, never reused
    scene INTEGER NOT NULL REFERENCES scenes,
    cell_column INTEGER NOT NULL,
    cell_row INTEGER NOT NULL,
    held_out INTEGER NOT NULL
);

CREATE TABLE memory (
    position INTEGER PRIMARY KEY,  -- in the memory's shards, taken in the order of their paths
    chip INTEGER NOT NULL,
    task INTEGER NOT NULL REFERENCES tasks,
    scene INTEGER NOT NULL REFERENCES scenes,
    cell_column INTEGER NOT NULL,
    cell_row INTEGER NOT NULL
);

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    first_chip INTEGER NOT NULL,
    last_chip INTEGER NOT NULL,
    reason TEXT NOT NULL,  -- max_chips, age, quota, idle
    closed_at REAL NOT NULL,
    state TEXT NOT NULL,   -- waiting, trained, failed
    step INTEGER NOT NULL DEFAULT 0,
    steps INTEGER,
    checkpoint TEXT,       -- JSON: file, checksum, and a digest of what it was trained with
    finished_at REAL,
    error TEXT
);
CREATE INDEX tasks_by_state ON tasks (state);

CREATE TABLE curves (
    task INTEGER NOT NULL REFERENCES tasks,
    step INTEGER NOT NULL,
    losses TEXT NOT NULL,  -- JSON: each term's mean since the point before
    PRIMARY KEY (task, step)
) WITHOUT ROWID;

CREATE TABLE versions (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    task INTEGER REFERENCES tasks,  -- null for starting weights
    published_at REAL NOT NULL,
    card_checksum TEXT NOT NULL,
    verdict TEXT NOT NULL DEFAULT 'accepted',
    pinned INTEGER NOT NULL DEFAULT 0
);
