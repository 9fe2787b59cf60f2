"""Watch unmodified code run, and find the lines that copy memory."""
