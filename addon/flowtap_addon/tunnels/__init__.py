"""Connections whose requests the tap does not see: they failed, or passed through undecrypted."""
