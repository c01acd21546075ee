"""The tool sets that stand in for charles-mcp and pi-charles."""
