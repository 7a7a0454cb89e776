-- Documents are counted by issuer too: its tax id, or else what books.stand_in_for gives, or else nothing.

CREATE TABLE new_counts (
    app TEXT, kind TEXT, status TEXT, issuer TEXT, n INTEGER NOT NULL, PRIMARY KEY (app, kind, status, issuer)
) WITHOUT ROWID;
INSERT INTO new_counts SELECT app, kind, status, '', n FROM counts WHERE kind = 'notice';
INSERT INTO new_counts
SELECT json_extract(one, '$[0]'), json_extract(one, '$[1]'), json_extract(one, '$[2]'), json_extract(one, '$[3]'), n
FROM (SELECT count_of_document(value) AS one, count(*) AS n FROM documents d CROSS JOIN rows ON rows.id = d.row GROUP BY 1);
DROP TABLE counts;
ALTER TABLE new_counts RENAME TO counts;

-- The notices about e-mails, by the id of their document. `email` is emails.Email as JSON.
CREATE TABLE emails (seq INTEGER PRIMARY KEY, document_id TEXT, email TEXT NOT NULL);
CREATE INDEX emails_by_document ON emails (document_id);
INSERT INTO emails SELECT seq, json_extract(email, '$[2]'), email FROM (
    SELECT n.seq AS seq, email_in(value) AS email
    FROM notice_terms('t' || lower(hex('email.')) || '*') found
    CROSS JOIN notices n ON n.seq = found.rowid CROSS JOIN rows ON rows.id = n.row
) WHERE email IS NOT NULL;
