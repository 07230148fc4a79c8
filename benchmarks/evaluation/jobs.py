"""All the jobs: the half that we tune on, and the half that we report."""

from benchmarks.evaluation import held_out, tuning

JOBS = tuning.JOBS + held_out.JOBS
HALVES = {"tuning": tuning.JOBS, "held-out": held_out.JOBS, "all": JOBS}
