"""What the gateway and its clients agree on, beyond the types of the contract."""
