#!/bin/bash
#SBATCH --job-name=modalshift
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=01:15:00
#SBATCH --requeue

# One task per GPU. `run` must be on a file system that every node sees.
# With --resume, a job that was requeued or ran out of time goes on from its checkpoint.
srun modalshift train study.toml -o run --minutes 60 --set batch=32 --resume
