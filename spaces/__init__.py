"""Web apps: the Gradio demo and the rater interface of human studies. Their logic is in the library."""
