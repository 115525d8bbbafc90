"""Export to CTranslate2: one model for each direction. Only spec.py imports the library."""
