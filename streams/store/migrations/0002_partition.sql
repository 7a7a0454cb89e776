-- One partition's store: a cache of its changelog. Only `rows` holds anything of its own; the rest follows from it.
--
-- A `seq` names a document, notice or dead letter alike on every worker, and sorts them by when they
-- first appeared: milliseconds << 20 | counter << 10 | partition.

CREATE TABLE installation (id TEXT NOT NULL);

CREATE TABLE progress (json TEXT NOT NULL); -- one row: see Progress in partition.py
INSERT INTO progress VALUES ('{}');

CREATE TABLE rows (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    offset INTEGER NOT NULL,
    type TEXT NOT NULL,
    seq INTEGER NOT NULL, -- of the document, on a row that published a version; otherwise 0
    value BLOB NOT NULL
);
CREATE INDEX rows_by_subject ON rows (subject, offset);

CREATE TABLE documents (seq INTEGER PRIMARY KEY, row INTEGER NOT NULL, updated INTEGER NOT NULL); -- less the merged
CREATE INDEX documents_by_update ON documents (updated);

CREATE TABLE notices (seq INTEGER PRIMARY KEY, row INTEGER NOT NULL);

-- One inverted index serves every combination of filters, for the price of about three B-trees.
CREATE VIRTUAL TABLE document_terms USING fts5 (terms, content = '', detail = none, columnsize = 0, tokenize = ascii);
CREATE VIRTUAL TABLE notice_terms USING fts5 (terms, content = '', detail = none, columnsize = 0, tokenize = ascii);

CREATE TABLE dead_letters ( -- those that are open
    seq INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,
    app TEXT NOT NULL,
    subject TEXT NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (subject, name)
);

CREATE TABLE attention (
    seq INTEGER PRIMARY KEY,
    since INTEGER NOT NULL,
    why TEXT,
    offline INTEGER NOT NULL,
    app TEXT NOT NULL,
    issuer TEXT,
    book TEXT,     -- these three only of a rejection, which another id's use of its number settles
    number INTEGER,
    issued INTEGER
);
CREATE INDEX attention_by_age ON attention (since);

-- The issuers that each company's documents have named. `company` is what books.stand_in_for gives.
CREATE TABLE issuers (company TEXT, issuer TEXT, state TEXT, PRIMARY KEY (company, issuer, state)) WITHOUT ROWID;
CREATE INDEX issuers_by_tax_id ON issuers (issuer);

-- The months of each book, with bounds on their numbers. `own` is 0 while only key-only documents told of one.
CREATE TABLE books (
    book TEXT, month TEXT, low INTEGER NOT NULL, high INTEGER NOT NULL, own INTEGER NOT NULL, PRIMARY KEY (book, month)
) WITHOUT ROWID;
CREATE INDEX books_by_month ON books (month, book);
CREATE INDEX books_without_issuer ON books (book) WHERE instr(book, '/?');

-- The columns of books.Entry, and the document that holds it.
CREATE TABLE numbers (
    book TEXT, number INTEGER, key TEXT, seq INTEGER, month TEXT, standing TEXT, key_only INTEGER NOT NULL,
    PRIMARY KEY (book, number, key, seq, month, standing)
) WITHOUT ROWID;

-- Every key that was rejected, since a document lists only those that used up a number.
CREATE TABLE rejected_keys (key TEXT, seq INTEGER, doubtful INTEGER, PRIMARY KEY (key, seq, doubtful)) WITHOUT ROWID;

CREATE TABLE counts (
    app TEXT, kind TEXT, status TEXT, n INTEGER NOT NULL, PRIMARY KEY (app, kind, status) -- kind 'notice' counts notices
) WITHOUT ROWID;

CREATE TABLE last_events (app TEXT, event_type TEXT, at INTEGER NOT NULL, PRIMARY KEY (app, event_type)) WITHOUT ROWID;

CREATE TABLE hourly (hour INTEGER, app TEXT, n INTEGER NOT NULL, PRIMARY KEY (hour, app)) WITHOUT ROWID;
