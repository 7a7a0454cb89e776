-- The store is a cache of the changelog. Only `rows` holds anything of its own; the rest follows from it.
--
-- A `seq` names a document, notice or dead letter alike on every worker, and sorts them by when they
-- first appeared: milliseconds << 20 | counter << 10 | partition.

CREATE TABLE installation (id TEXT NOT NULL);

CREATE TABLE progress (
    part INTEGER PRIMARY KEY,
    end INTEGER NOT NULL,         -- the changelog offset after the last record seen
    checksum INTEGER NOT NULL,    -- of that record
    last_offset INTEGER NOT NULL, -- in deliveries, of the last row
    last_seq INTEGER NOT NULL
);

CREATE TABLE rows (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    offset INTEGER NOT NULL,
    type TEXT NOT NULL,
    seq INTEGER NOT NULL, -- of the document, on a row that published a version; otherwise 0
    value BLOB NOT NULL
);
CREATE INDEX rows_by_subject ON rows (subject, offset);

CREATE TABLE documents (seq INTEGER PRIMARY KEY, row INTEGER NOT NULL, updated INTEGER NOT NULL);
CREATE INDEX documents_by_update ON documents (updated);

CREATE TABLE notices (seq INTEGER PRIMARY KEY, row INTEGER NOT NULL);

-- One inverted index serves every combination of filters, for the price of about three B-trees.
CREATE VIRTUAL TABLE document_terms USING fts5 (terms, content = '', detail = none, columnsize = 0, tokenize = ascii);
CREATE VIRTUAL TABLE notice_terms USING fts5 (terms, content = '', detail = none, columnsize = 0, tokenize = ascii);

CREATE TABLE dead_letters (
    seq INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,
    app TEXT NOT NULL,
    subject TEXT NOT NULL,
    name TEXT NOT NULL,
    resolved INTEGER NOT NULL DEFAULT 0,
    UNIQUE (subject, name)
);

CREATE TABLE attention (
    seq INTEGER PRIMARY KEY,
    since INTEGER NOT NULL,
    why TEXT,                 -- null for an offline document with nothing else the matter
    offline INTEGER NOT NULL, -- whether it is overdue depends on the clock, so a query decides
    app TEXT NOT NULL,
    issuer TEXT
);
CREATE INDEX attention_by_age ON attention (since);

-- A book is one issuer's series of one kind. `own` is 0 where only a key-only document told of it.
CREATE TABLE books (book TEXT, month TEXT, own INTEGER, PRIMARY KEY (book, month, own)) WITHOUT ROWID;
CREATE INDEX books_by_month ON books (month, book);

CREATE TABLE numbers (
    book TEXT, month TEXT, number INTEGER, key TEXT, key_only INTEGER, seq INTEGER, status TEXT NOT NULL,
    PRIMARY KEY (book, month, number, key, key_only, seq)
) WITHOUT ROWID;

CREATE TABLE counts (
    part INTEGER, app TEXT, kind TEXT, status TEXT, n INTEGER NOT NULL, -- kind 'notice' counts notices
    PRIMARY KEY (part, app, kind, status)
) WITHOUT ROWID;

CREATE TABLE last_events (
    part INTEGER, app TEXT, event_type TEXT, at INTEGER NOT NULL, PRIMARY KEY (part, app, event_type)
) WITHOUT ROWID;

CREATE TABLE hourly (
    hour INTEGER, part INTEGER, app TEXT, n INTEGER NOT NULL, PRIMARY KEY (hour, part, app)
) WITHOUT ROWID;
