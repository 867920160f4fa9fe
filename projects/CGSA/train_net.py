#!/usr/bin/env python
"""Detectron2's projects each have this script. It needs the `cgsa` package installed."""

from cgsa.engine.main import main

if __name__ == "__main__":
    main()
