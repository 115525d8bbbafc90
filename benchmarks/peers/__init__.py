"""The other toolkits, each run by its own interpreter."""
