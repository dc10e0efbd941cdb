"""The one process per HCOM_DIR that owns the store and the relay link."""

# Held by the daemon for as long as it lives.
LOCK_FILE = "daemon.lock"
# Held by a client while it starts one.
START_LOCK_FILE = "start.lock"
LOG_FILE = "daemon.log"
# The last line that a starting daemon prints, if all went well.
READY = "ready"
