"""The filter: which flows a question or a rule is about.

`parser` reads a filter's text, and `keys` gives each term its meaning. The result is the tree in `filter`, whose
leaves test the `attributes` of a flow or search its text.
"""
