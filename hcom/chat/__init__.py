"""Messages: addressing, sending, handing over, receipts, history and subscriptions."""
