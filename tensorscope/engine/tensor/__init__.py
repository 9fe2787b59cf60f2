"""The workspace: runs statements, and says what they did to memory."""
