"""From a file of reviews to a dataset: extraction, cleaning and splits."""
