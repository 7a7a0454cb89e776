"""What a worker serves over HTTP: health, the query API, the console and the exports."""
