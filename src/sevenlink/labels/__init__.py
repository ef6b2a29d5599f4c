"""Handles people's labels of outputs: draws a sample to label, stores the labels, and measures a judge by them."""
