"""The one process per HCOM_DIR that owns the store and the relay link, and serves the rest."""
