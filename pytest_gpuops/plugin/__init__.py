"""Options, fixtures and reporting: the only code that imports pytest."""
