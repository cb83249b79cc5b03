"""Trace import. Each format's reader yields spans; they are grouped on disk, and filed in the ledger as threads."""
