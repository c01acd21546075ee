"""Credentials: finding them, labelling them and masking them.

A text is read as `fields`. `judging` decides about each by its name (`names`), its value (`values`) and its context.
What has no fields is searched for names (`after_names`) and for `shapes`. `finding` does all that for one text, and
`places` for a URL or a header. `discovery` lists the secrets of a flow, and `masking` replaces them with labels.
The `vault` knows the secrets of the whole store.
"""
