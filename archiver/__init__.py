"""The archiver: downloads the files that documents link to, checks them, stores them and reports what it found."""
