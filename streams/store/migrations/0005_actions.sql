-- Actions, due times, failed e-mails, what each XML says, and ids in any letter case.

CREATE TABLE actions (
    seq INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,
    id TEXT NOT NULL,
    request TEXT NOT NULL,
    list TEXT NOT NULL, -- dismissals, voids or expected
    app TEXT NOT NULL,
    subject TEXT, -- of a dismissed entry or an expected document
    undone_row INTEGER
);
CREATE INDEX actions_by_id ON actions (id);
CREATE INDEX actions_by_request ON actions (request);
CREATE INDEX actions_by_subject ON actions (subject);
CREATE INDEX actions_by_list ON actions (list);
-- A void that a person recorded is in `voids`, with an empty batch.
CREATE INDEX voids_recorded ON voids (book) WHERE batch = '';

-- The store derives these subjects' entries when it is opened. The term is that of the event type email.failed.
CREATE TABLE attention_to_derive (subject TEXT NOT NULL);
INSERT INTO attention_to_derive
SELECT subject FROM attention a CROSS JOIN documents d ON d.seq = a.seq CROSS JOIN rows ON rows.id = d.row
UNION SELECT subject FROM notice_terms('t' || lower(hex('email.failed'))) found
CROSS JOIN notices n ON n.seq = found.rowid CROSS JOIN rows ON rows.id = n.row;

DROP TABLE attention;
CREATE TABLE attention (
    subject TEXT PRIMARY KEY,
    seq INTEGER NOT NULL, -- of the document, the expectation or the notice
    why TEXT,
    since INTEGER NOT NULL,
    due INTEGER,
    offline INTEGER NOT NULL,
    xml_due INTEGER,
    app TEXT NOT NULL,
    issuer TEXT,
    month TEXT NOT NULL,
    book TEXT, -- these three only of a rejection, which a void or another id's use of its number settles
    number INTEGER,
    issued INTEGER
);
CREATE INDEX attention_by_age ON attention (since, seq) WHERE why IS NOT NULL OR xml_due IS NOT NULL;
CREATE INDEX attention_unanswered ON attention (seq) WHERE why = 'no_answer';

-- One for each key whose XML is held.
CREATE TABLE contents (seq INTEGER, key TEXT, total TEXT, direction TEXT, PRIMARY KEY (seq, key)) WITHOUT ROWID;
-- As the XML of the latest issue has it.
CREATE TABLE issuer_names (
    app TEXT, issuer TEXT, name TEXT NOT NULL, at TEXT NOT NULL, PRIMARY KEY (app, issuer)
) WITHOUT ROWID;

CREATE TABLE held AS
SELECT d.seq AS seq, json_extract(one.value, '$[0]') AS app, json_extract(one.value, '$[1]') AS key,
    json_extract(one.value, '$[2]') AS total, json_extract(one.value, '$[3]') AS direction,
    json_extract(one.value, '$[4]') AS issuer, json_extract(one.value, '$[5]') AS name,
    json_extract(one.value, '$[6]') AS at
FROM documents d CROSS JOIN rows ON rows.id = d.row CROSS JOIN json_each(contents_of_document(rows.value)) one;
INSERT INTO contents SELECT seq, key, total, direction FROM held;
INSERT OR REPLACE INTO issuer_names
SELECT app, issuer, name, at FROM held WHERE issuer IS NOT NULL AND name IS NOT NULL ORDER BY at, name;
DROP TABLE held;

INSERT INTO document_terms (document_terms) VALUES ('delete-all');
INSERT INTO document_terms (rowid, terms)
SELECT d.seq, terms_of_document(value) FROM documents d CROSS JOIN rows ON rows.id = d.row ORDER BY d.seq;
