"""What a job measures of its own work."""

from cier.metrics.metric import NEITHER, Metric

TRAINING_SECONDS = Metric("training_seconds", "Training, s", "cost", NEITHER, 1)
EPOCHS = Metric("epochs_run", "Epochs", "cost", NEITHER, 0)
INFERENCE_RATE = Metric("inference_rows_per_second", "Inference, rows/s", "cost", NEITHER, 0)
PEAK_MEMORY = Metric("peak_memory_gb", "Peak memory, GB", "cost", NEITHER, 1)
PEAK_GPU_MEMORY = Metric("peak_gpu_memory_gb", "Peak GPU memory, GB", "cost", NEITHER, 1)
