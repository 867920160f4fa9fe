#!/usr/bin/env python
"""Run one of Detectron2's tools with our data sets registered.

python run_tool.py DETECTRON2/tools/visualize_json_results.py --dataset NAME_OR_PATH ...
"""

import argparse
import runpy
import sys

from cgsa.data.catalog import load_dataset
from cgsa.errors import exit_on_user_error

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("tool")
    parser.add_argument("--dataset")
    args, _ = parser.parse_known_args()
    if args.dataset:
        exit_on_user_error(load_dataset, args.dataset)  # registers a path under its own name
    del sys.argv[0]
    runpy.run_path(args.tool, run_name="__main__")
