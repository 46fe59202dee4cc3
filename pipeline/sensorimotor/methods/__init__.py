"""The methods that learn from steps."""
