"""`fiscalstream import`: from the files that people have to deliveries and archived files."""
