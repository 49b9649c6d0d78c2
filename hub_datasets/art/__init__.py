"""Art packs, and the renderer and mixer that convert game state to video and audio."""
