"""Sentiment-enhanced collaborative filtering (Dang, Hu and Li): ratings from text, then ALS."""

CLASSIFIERS = ("sent-bert", "sent-roberta", "sent-prompt-bert", "sent-prompt-roberta")
BASELINE = "sparse"
# They show whether it is the sentiment that helps.
POPULAR, MEAN_FILL, TRUE_RATINGS = "popular", "mean-fill", "true-ratings"
CHOICE = "choice"  # the ranker of `cier recommend`
CONTROLS = (POPULAR, MEAN_FILL, TRUE_RATINGS, CHOICE)
ROWS = (BASELINE, *CLASSIFIERS, *CONTROLS)
DEFAULT_FILLER = "sent-roberta"
