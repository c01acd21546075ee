"""Everything on the traffic path. Importing the package itself loads nothing."""
