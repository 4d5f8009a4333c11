"""The page that `cier up` serves, on which to try trained models."""
