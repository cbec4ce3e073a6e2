"""Tuning descriptors to a collection: pair mining, whitening and fine-tuning."""
