"""The flow model, its decoding, the filter and the database. Importing the package itself loads nothing."""
