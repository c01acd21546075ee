"""Answers as compact, inert text, for models and terminals alike."""
