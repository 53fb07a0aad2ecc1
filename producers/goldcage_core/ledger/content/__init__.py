"""Jobs' logs and files, in Redis or in the store."""
