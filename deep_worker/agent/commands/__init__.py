"""The commands that a user writes as Markdown files, with skills and MCP prompts, as `/name arguments`."""
