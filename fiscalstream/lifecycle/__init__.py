"""How facts become the state of a document. Pure: no I/O and no clock."""
