"""The trainer, image transforms, and the losses of JiGen, OSBP and GeM as trainable methods."""
