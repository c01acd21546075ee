"""Changing single fields of a request or a response. Whatever is not edited keeps its exact bytes."""
