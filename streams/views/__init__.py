"""Reading the table: the share of one worker, and the shares of all merged."""
