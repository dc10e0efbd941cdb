"""An encrypted, replicated event log over MQTT. It knows nothing of agents."""
