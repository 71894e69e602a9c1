# A job array on Slurm. Each task gets an equal share of what is missing.
name: slurm
tasks: 16
at_once: null         # the most tasks that run at the same time; null sets no limit
cores: 1              # for each task, as are time and memory
time: '04:00:00'
memory: 4G            # null passes no --mem
partition: null       # null leaves it to the cluster
account: null
wait: false           # true waits for the tasks, and then summarises
array_size: 1000      # at most the cluster's MaxArraySize; more tasks make several arrays
setup: []             # shell lines to run first, such as 'module load python'
sbatch: {}            # other options of sbatch, such as {qos: long}
