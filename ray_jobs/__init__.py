"""Entry points for `ray job submit`. Each takes the arguments of the command with its name."""
