"""The server and client agents, and what they train."""
