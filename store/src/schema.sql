CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    at       INTEGER NOT NULL, -- milliseconds since 1970
    kind     TEXT NOT NULL,
    actor    TEXT NOT NULL,    -- person:NAME, seat:NAME or seatbox
    seat     TEXT,
    proposal INTEGER,
    turn     INTEGER,
    body     TEXT NOT NULL,    -- JSON
    hash     TEXT NOT NULL
) STRICT;

CREATE INDEX by_kind ON events (kind, seat);
CREATE INDEX posts ON events (seq) WHERE kind = 'said';
CREATE INDEX by_proposal ON events (proposal) WHERE proposal IS NOT NULL;
CREATE INDEX by_turn ON events (turn) WHERE turn IS NOT NULL;
CREATE UNIQUE INDEX decided_once ON events (proposal) WHERE kind = 'decided';

CREATE TRIGGER only_a_person_decides BEFORE INSERT ON events
WHEN NEW.kind IN ('decided', 'reviewed', 'requeued') AND NEW.actor NOT GLOB 'person:?*'
BEGIN
    SELECT RAISE(ABORT, 'only a person decides');
END;

-- Running totals, so that `usage` need not read every event. `verify` adds them up again.
CREATE TABLE usage (seat TEXT PRIMARY KEY, totals TEXT NOT NULL) STRICT;
