"""Heads map features to class logits and an unknown score. Predictions and exports are captured from them."""
