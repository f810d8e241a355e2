"""What `./dev` and the build run. Nothing here is installed."""
