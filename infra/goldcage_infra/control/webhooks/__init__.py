"""Tells receivers that their jobs have finished, in the Standard Webhooks form."""
