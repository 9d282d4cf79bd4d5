"""The TriTemp-OR network and its losses. `tensors.py` holds the legend of tensor axes."""
