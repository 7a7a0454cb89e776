"""The month's books as files for a spreadsheet."""
