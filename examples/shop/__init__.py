"""A small shop API, and an app that uses it. The demo, the examples and the tests record them."""
