"""Editing the config files of MCP clients, so that they start flowtap."""
