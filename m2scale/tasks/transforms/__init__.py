"""Changes to a batch before any module sees it, one to a file."""
