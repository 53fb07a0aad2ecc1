"""Takes jobs off the queues, as far as this host has room for them."""
