# The workers of a running Dask scheduler.
name: dask
address: null         # required, such as tcp://HOST:8786
connect_timeout: 30   # seconds to wait for the scheduler, and for its first worker
timeout: 3600         # seconds without any result after which the run stops
