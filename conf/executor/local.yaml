# This machine, on `workers` cores.
name: local
