"""What the `cgsa` command does. Each only builds a config and calls the engine."""
