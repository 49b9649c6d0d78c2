"""The demo: a Gradio app with five tabs."""
