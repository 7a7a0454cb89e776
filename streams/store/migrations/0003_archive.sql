-- The archive and imports. No row of an earlier format has an entry here, so nothing is indexed again.
--
-- A `batch` is what reports.undo_key gives, and an `at` beside it is when that run began.

ALTER TABLE attention ADD COLUMN xml_due INTEGER; -- when a missing XML needs attention

-- What every partition has been told: a block of keys was imported, or a batch was undone at that time.
CREATE TABLE marks (name TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE batches (
    batch TEXT, at INTEGER, app TEXT NOT NULL, name TEXT NOT NULL, records INTEGER NOT NULL, PRIMARY KEY (batch, at)
) WITHOUT ROWID;

-- The subjects that each batch has reached. `key` is the access key that a result names, or else empty.
CREATE TABLE imports (batch TEXT, subject TEXT, key TEXT, PRIMARY KEY (batch, subject, key)) WITHOUT ROWID;
CREATE INDEX imports_by_key ON imports (key) WHERE key != '';

-- A book with an imported note is the company's if its issuer is. 2 is books.IMPORTED.
CREATE INDEX numbers_imported ON numbers (book) WHERE key_only = 2;

CREATE TABLE named_issuers (
    app TEXT, issuer TEXT, batch TEXT, at INTEGER, PRIMARY KEY (app, issuer, batch, at)
) WITHOUT ROWID;

CREATE TABLE voids (
    row INTEGER PRIMARY KEY,
    book TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    month TEXT NOT NULL, -- in which it was voided
    batch TEXT NOT NULL,
    at INTEGER NOT NULL
);
CREATE INDEX voids_by_book ON voids (book, last);
CREATE INDEX voids_by_month ON voids (month, book);
