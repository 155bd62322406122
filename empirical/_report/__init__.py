"""Self-contained HTML pages of results. Nothing here knows of torch."""
