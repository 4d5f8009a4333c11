"""How each metric is shown, and which way is better."""

from typing import NamedTuple


class Style(NamedTuple):
    name: str
    better: int = 1  # 1 for higher, -1 for lower, 0 for neither
    decimals: int = 2

    @property
    def label(self) -> str:
        return self.name + {1: " ↑", -1: " ↓", 0: ""}[self.better]

    def show(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z,.{self.decimals}f}"


METRIC_STYLES = {
    "rmse": Style("RMSE", -1, 3),
    "mae": Style("MAE", -1, 3),
    "fmr": Style("FMR"),
    "fcr": Style("FCR"),
    "div": Style("DIV", -1, 3),
    "invented_features": Style("Invented", -1),
    "usr": Style("USR"),
    "bleu1": Style("BLEU-1"),
    "bleu4": Style("BLEU-4"),
    "rouge1": Style("ROUGE-1"),
    "rouge2": Style("ROUGE-2"),
    "rougeL": Style("ROUGE-L"),
    "coherence_bert": Style("Coherence"),
    "coherence_chance": Style("By chance", 0),
    "coherence_lift": Style("Lift"),
    "coherence_calibrated": Style("Calibrated"),
    "steerability": Style("Steerability"),
    "coherence_llm": Style("LLM judge"),
    "coherence_human": Style("Human"),
}

COST_STYLES = {
    "training_seconds": Style("Training, s", 0, 1),
    "epochs_run": Style("Epochs", 0, 0),
    "inference_rows_per_second": Style("Inference, rows/s", 0, 0),
    "peak_memory_gb": Style("Peak memory, GB", 0, 1),
    "peak_gpu_memory_gb": Style("Peak GPU memory, GB", 0, 1),
}

STUDY_STYLES = {
    "accuracy": Style("Accuracy", 1, 3),
    "f1": Style("F1", 1, 3),
    "map": Style("MAP", 1, 4),
    "ndcg_at_30": Style("NDCG@30", 1, 4),
    "precision_at_30": Style("P@30", 1, 4),
}

STYLES = METRIC_STYLES | STUDY_STYLES | COST_STYLES
