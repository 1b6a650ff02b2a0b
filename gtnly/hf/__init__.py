"""Hugging Face models: sampling their own data, and rebuilding them from a folder."""
