"""Run the commands of an open cell: its environment, job limit, logs and timings."""
