"""What `fusewright bench` runs. Nothing here is a stable interface; `timing` and `worker` work without PyTorch."""
