"""Sentiment-enhanced collaborative filtering (Dang, Hu and Li): ratings from text, then ALS."""

CLASSIFIERS = ("sent-bert", "sent-roberta", "sent-prompt-bert", "sent-prompt-roberta")
BASELINE = "sparse"
# They show whether it is the sentiment that helps.
POPULAR, MEAN_FILL, TRUE_RATINGS = CONTROLS = ("popular", "mean-fill", "true-ratings")
ROWS = (BASELINE, *CLASSIFIERS, *CONTROLS)
DEFAULT_FILLER = "sent-roberta"
