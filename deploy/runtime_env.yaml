# Installs m2scale and its dependencies on each node, from a checkout that is the job's working directory:
#   ray job submit --runtime-env deploy/runtime_env.yaml --working-dir . -- python -m ray_jobs.train ...
# To submit from another folder, name a wheel or a git URL under `pip` instead.
pip:
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "120" # time for a checkpoint after `ray job stop`; Ray's default is 3
config:
  setup_timeout_seconds: 1800
