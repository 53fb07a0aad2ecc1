"""The outbox of webhooks, and the secrets that sign them."""
