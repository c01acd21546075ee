"""Recording MCP: the stdio relay, and calls that cross the tap. Importing the package itself loads nothing."""
