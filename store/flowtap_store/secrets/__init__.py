"""Credentials: finding them, labelling them and masking them.

Secrets are found in text: after their name (`after_names`), by their place in HTTP (`places`), by their shape
(`shapes`), or because they are known already (`values`). `discovery` lists those of a flow, and `masking` replaces
them with labels. The `vault` knows the secrets of the whole store.
"""
