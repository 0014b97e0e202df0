"""The backend with no GPU toolkit."""
