#!/bin/sh
# registration:    run.sh FIXED MOVING OUTDIR FIXED_MODALITY MOVING_MODALITY [FIXED_MASK] [MOVING_MASK]
# segmentation:    run.sh IMAGE OUTDIR MODALITY [MASK]
# synthesis:       run.sh IMAGE OUTDIR SOURCE_MODALITY TARGET_MODALITY [MASK]
# detection:       run.sh IMAGE OUTDIR MODALITY [MASK]
# classification:  run.sh IMAGE OUTDIR MODALITY [MASK]
here="$(dirname "$0")"
exec "$here/env/bin/python" "$here/main.py" "$@"
