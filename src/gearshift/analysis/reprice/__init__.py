"""Replay the ledger's threads under another configuration, for the bill. Nothing here says anything of quality."""
