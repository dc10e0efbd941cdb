"""Who takes part in the conversation, on this device and on the others."""
