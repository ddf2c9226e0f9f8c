"""`Optimizer`, and the classes that measure what it makes. All but the configuration need PyTorch."""
