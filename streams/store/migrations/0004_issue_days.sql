-- Documents gain a term for their day of issue.

INSERT INTO document_terms (document_terms) VALUES ('delete-all');
INSERT INTO document_terms (rowid, terms)
SELECT d.seq, terms_of_document(value) FROM documents d CROSS JOIN rows ON rows.id = d.row ORDER BY d.seq;
