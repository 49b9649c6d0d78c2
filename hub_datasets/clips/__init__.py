"""One interface to datasets of clips, which game state and imported videos both implement."""
