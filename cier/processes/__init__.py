"""Running a stage in processes of its own, on a device that it has to itself."""

LESS_MEMORY = (
    "Raise accumulation_steps, which keeps the batch and goes on from the checkpoint; lower this "
    "model's batch_size or inference_batch_size; or choose a smaller preset."
)
