"""Speed, memory and answer sizes, measured beside the peers in one run. See docs/performance.md."""
