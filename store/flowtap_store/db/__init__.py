"""The database: all the SQL there is.

Start with `store`, which every other package uses, and `tables`. Flows go in through `saving`, or from a recorder
through `writer`. They come out through `queries` and `loading`.
"""
