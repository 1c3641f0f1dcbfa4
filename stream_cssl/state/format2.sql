-- From format 1 to 2: shifts in the feed, and the gate.
-- `tasks.reason` can now also be drift or manual.

ALTER TABLE scenes ADD COLUMN clear_share REAL;  -- of the chips that had data; null for a scene stored in format 1

CREATE TABLE witnesses (  -- the latest scenes since the last shift
    first_chip INTEGER PRIMARY KEY,
    acquired_at REAL NOT NULL,
    signature BLOB NOT NULL  -- little-endian float32
);

CREATE TABLE shifts (  -- those that no task has passed yet
    first_chip INTEGER PRIMARY KEY,
    seen_at_chip INTEGER NOT NULL  -- the first chip of the scene that confirmed it
);

-- `versions.verdict` is accepted, refused or rolled_back.
ALTER TABLE versions ADD COLUMN reason TEXT;
ALTER TABLE versions ADD COLUMN scores TEXT NOT NULL DEFAULT '{}';  -- JSON: the gate's, and the points lost in its space
ALTER TABLE versions ADD COLUMN space TEXT;  -- directory.py fills it in from the cards of format 1
ALTER TABLE versions ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0;
UPDATE versions SET pinned = 1;  -- they were stored with the promise of never being deleted
