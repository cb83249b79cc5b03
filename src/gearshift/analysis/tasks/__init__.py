"""The task mix: label the ledger's threads, sum them up by type, and draft tiers from the result."""
