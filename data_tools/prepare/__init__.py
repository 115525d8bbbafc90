"""From rows of text to vocabularies and shards."""
