"""The optional methods, one family to a folder. m2scale/pack_kind.py is all that the core knows of them."""
