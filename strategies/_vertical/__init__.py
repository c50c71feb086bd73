"""The parties' programs for cross-silo applications, and the server that relays their letters."""
