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
