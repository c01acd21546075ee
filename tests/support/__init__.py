"""What the tests share: flow builders, an origin server, a real tap and a real MCP client."""
