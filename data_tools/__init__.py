"""From the corpus files that people have to prepared data."""
