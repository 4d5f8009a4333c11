"""The page that `cier up` serves, on which to try trained models."""

# Names the variable that holds the key without which the page shows nothing.
KEY_VARIABLE = "CIER_PAGE_KEY"
