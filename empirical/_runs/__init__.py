"""Results and run folders. Nothing here knows of torch."""
