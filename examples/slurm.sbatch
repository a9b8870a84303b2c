#!/bin/bash
# A master on the job's first node, and one worker for each of the job's tasks:
#
#     sbatch --ntasks=8 examples/slurm.sbatch quickstart
#
# Give it as many tasks as the config has workers, and submit it from a folder that all nodes
# share, with dasgd on the PATH. Options after the config (--set KEY=VALUE) go to both sides.
# A job that is requeued, or submitted again with the same RUN, resumes the run.
#SBATCH --job-name=dasgd
#SBATCH --ntasks=8
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -u

config=${1:?name a config}
shift
run=${RUN:-runs/slurm-$SLURM_JOB_ID}
listen=(--bind "${BIND:-0.0.0.0:0}" --advertise "${ADVERTISE:-$(hostname)}")

if [ -e "$run/manifest.json" ]; then
    dasgd resume "$run" --config "$config" "${listen[@]}" "$@" &
else
    dasgd master "$config" -o "$run" "${listen[@]}" "$@" &
fi
master=$!
srun dasgd worker "$run/join.json" --config "$config" "$@" &
workers=$!

# A minute before the time limit, the master stops between two updates and saves the run.
trap 'kill $master; wait $master' TERM
wait $master
status=$?
[ $status = 0 ] || kill $workers 2>/dev/null
wait
exit $status
