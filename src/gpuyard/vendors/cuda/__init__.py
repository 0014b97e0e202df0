"""NVIDIA CUDA toolkits."""
