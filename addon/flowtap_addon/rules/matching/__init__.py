"""Which recorded flow answers a request. No I/O.

`matcher` has the lenient rules that serve a real app, and `strict` adds those that a test needs.
"""
