"""What the client, the servers and the workers share. Private: use the `goldcage` package."""
