"""Whether an explanation agrees with its predicted rating."""

DEFAULT_JUDGE = "nlptown/bert-base-multilingual-uncased-sentiment"
