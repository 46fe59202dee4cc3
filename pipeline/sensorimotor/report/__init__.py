"""A run's report: its printed summary, its figures, and one offline HTML page."""
