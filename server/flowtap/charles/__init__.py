"""Charles Proxy: its Web Interface, its session as a second source, and undoing what we changed."""
