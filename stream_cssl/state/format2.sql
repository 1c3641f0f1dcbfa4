-- From format 1 to 2: what finds a shift in the feed. `tasks.reason` can now also be drift or manual.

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
