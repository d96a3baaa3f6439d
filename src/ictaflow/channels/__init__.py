"""Channel names and montages."""
