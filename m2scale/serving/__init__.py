"""A translation server with the routes of LibreTranslate."""
