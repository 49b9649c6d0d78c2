"""Training: recipes, tasks, data loading, and the `Trainer` subclass that runs them."""
