#!/bin/bash
# A Slurm job that can be preempted at any moment, even in the middle of a save:
#
#   sbatch preemptible.sbatch runs/vae python train.py --output runs/vae
#
# Each start runs the command with `--resume PATH` added, PATH being the run's newest whole and
# finite checkpoint. The first start adds nothing. No daemon needs to be running.

#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --time=04:00:00

set -euo pipefail

run=${1:?usage: preemptible.sbatch RUN_DIRECTORY COMMAND...}
shift

# Only the first start makes the directory. After a requeue, a missing one is an outage.
if [[ ${SLURM_RESTART_COUNT:-0} == 0 ]]; then
    mkdir -p -- "$run"
elif [[ ! -d $run ]]; then
    echo "$run has gone; not starting from scratch" >&2
    exit 1
fi

# Ask once, here: ranks that each asked could get different answers. If every checkpoint is
# broken this fails, and so does the job, rather than start again from nothing.
checkpoint=$(ckptd latest --original --or-empty -- "$run")

exec "$@" ${checkpoint:+--resume "$checkpoint"}
