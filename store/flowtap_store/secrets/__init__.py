"""Credentials: finding them, labelling them and masking them."""
