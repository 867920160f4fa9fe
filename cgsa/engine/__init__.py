"""The one training path behind `train_net.py` and the `cgsa` command."""
