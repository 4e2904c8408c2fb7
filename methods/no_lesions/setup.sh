#!/bin/sh
# Nothing to install: FIDOPT_PYTHON has what this method needs.
