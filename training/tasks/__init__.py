"""One `Task` per model type: its dataset, collator, loss, evaluation samples and saving."""
