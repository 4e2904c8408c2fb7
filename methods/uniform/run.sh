#!/bin/sh
exec "${FIDOPT_PYTHON:-python3}" "$(dirname "$0")/classify.py" "$@"
