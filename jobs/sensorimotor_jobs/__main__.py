"""Run the command line as `python -m sensorimotor_jobs`."""

from sensorimotor_jobs.cli import main

main()
