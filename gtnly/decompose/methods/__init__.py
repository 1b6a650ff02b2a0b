"""A class for each way to decompose. They take tensors, and give lists of NumPy factors."""
