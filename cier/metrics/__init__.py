"""Metrics of ratings, text and features, as the published results computed them."""
