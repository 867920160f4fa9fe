#!/usr/bin/env python
"""Train or evaluate from a config, with Detectron2's usual flags."""

from cgsa.engine.main import main

if __name__ == "__main__":
    main()
