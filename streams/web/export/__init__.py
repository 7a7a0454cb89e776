"""Files to download: a document's own, a month's spreadsheet and the accountant's package."""
