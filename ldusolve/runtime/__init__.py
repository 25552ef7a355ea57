"""What all layers stand on: compilation, threads, ranks, and checks of arguments."""
