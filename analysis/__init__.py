"""Reports, computed in SQL on the ledger and returned as models."""
