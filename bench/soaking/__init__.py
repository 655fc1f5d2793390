"""Mixed traffic at a fixed rate, a ledger of it, and a watch on what the servers hold."""
