"""Reading the table: the partitions of one worker, and the router that merges those of all."""
