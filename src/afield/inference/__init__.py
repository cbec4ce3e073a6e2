"""Images and texts to features: encoders, the loading pipeline and the backends."""
