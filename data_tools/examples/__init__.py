"""Builds the corpora that the recipes read, from their public sources. docs/recipes.md describes the splits."""
