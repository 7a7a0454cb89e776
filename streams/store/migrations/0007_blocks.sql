-- Books are summed up in blocks of numbers, attention is indexed by reason, and notices are counted by issuer.

-- One for each block in which a book has entries. See book_index.py.
CREATE TABLE number_blocks (
    book TEXT,
    block INTEGER, -- a number divided by blocks.SIZE, rounded down
    turn INTEGER,  -- its place in the queue of those to be summed up
    used BLOB,     -- these two are null until it has been: a bit for each used number, and blocks.Block as JSON
    summary TEXT,
    PRIMARY KEY (book, block)
) WITHOUT ROWID;
CREATE INDEX number_blocks_by_turn ON number_blocks (turn) WHERE turn IS NOT NULL;
CREATE TRIGGER next_block_begun AFTER INSERT ON number_blocks BEGIN
    UPDATE number_blocks SET turn = 0 WHERE book = new.book AND summary IS NULL AND block = (
        SELECT max(block) FROM number_blocks WHERE book = new.book AND block BETWEEN 0 AND new.block - 1);
END;
INSERT INTO number_blocks (book, block) SELECT book, number >> 11 FROM numbers GROUP BY 1, 2 ORDER BY 1, 2;

-- Whether the document has keys of several issuers, and so may be outside a scope that has its own.
ALTER TABLE attention ADD COLUMN is_mixed INTEGER NOT NULL DEFAULT 0;
INSERT INTO attention_to_derive SELECT subject FROM attention;
CREATE INDEX attention_mixed ON attention (seq) WHERE is_mixed;
CREATE INDEX attention_missing_xml ON attention (xml_due) WHERE xml_due IS NOT NULL;
-- It has all that a count reads.
DROP INDEX attention_unanswered;
CREATE INDEX attention_by_reason ON attention
    (why, book, issuer, month, app, offline, xml_due, due, since, seq, number, issued);

DELETE FROM counts WHERE kind = 'notice';
INSERT INTO counts SELECT json_extract(one, '$[0]'), 'notice', '', json_extract(one, '$[1]'), n
FROM (SELECT count_of_notice(value) AS one, count(*) AS n FROM notices CROSS JOIN rows ON rows.id = row GROUP BY 1);
