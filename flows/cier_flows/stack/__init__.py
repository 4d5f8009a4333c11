"""The servers of `cier up`, and how other commands find them."""
