"""The backend for whoever may reach Redis. It applies the policy and writes the ledger."""
