#!/usr/bin/env bash
# Runs a repository's checks, then its benchmarks, on one GPU node. Submit it from the repository's root:
#   sbatch --partition=NAME gpuops.sbatch [more options for pytest]
# PYTHON names the interpreter that has the packages; TESTS and BENCHMARKS name the two folders.
#SBATCH --job-name=gpuops
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=00:30:00
#SBATCH --output=gpuops-%j.log
set -euo pipefail

cd "${SLURM_SUBMIT_DIR:-.}"
python=${PYTHON:-python3}
results="gpuops-results/${SLURM_JOB_ID:-local}"
mkdir -p "$results"

# SLURM lists the job's GPUs in CUDA_VISIBLE_DEVICES, and each gets a worker.
"$python" -m pytest "${TESTS:-tests}" --gpu -n auto --benchmark-skip --junitxml="$results/checks.xml" "$@"

# Only once the checks have passed, and with the card to itself.
"$python" -m pytest "${BENCHMARKS:-benchmarks}" --gpu --benchmark-only \
    --benchmark-json="$results/benchmarks.json" --gpuops-plot="$results/benchmarks.png" "$@"
