"""The flow model: immutable values, and the paths that name their parts.

Start with `flow`. A flow has two `sides`. Each has a recorded `body`, and `content` decodes that with a `codec`.
`view` turns a flow into plain JSON values, which a `field_path` or an `expression` reads.
"""
