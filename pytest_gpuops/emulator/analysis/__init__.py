"""What the checks need to know about a function before it runs."""
