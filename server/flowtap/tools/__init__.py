"""The MCP server and its tools. They parse arguments, call the API and render."""
