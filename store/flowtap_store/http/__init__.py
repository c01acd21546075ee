"""Editing a request or a response, and preparing it for sending. What is not edited keeps its exact bytes."""
