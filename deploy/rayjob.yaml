# A KubeRay example. Not run by this project's tests.
# It expects the image of deploy/Dockerfile, and a secret `m2scale` with MLFLOW_TRACKING_URI and the AWS_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: m2scale-train
spec:
  entrypoint: >-
    python -m ray_jobs.train s3://my-bucket/config.yaml run_dir=s3://my-bucket/runs/first
    cluster.device=cuda cluster.workers=16 cluster.min_workers=8
  backoffLimit: 3 # a job that is submitted again goes on from its last checkpoint
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "120"}
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {} # KubeRay before 1.4 requires the key
      template:
        spec:
          containers:
            - name: head
              image: m2scale
              envFrom: [{secretRef: {name: m2scale}}]
              resources: {limits: {cpu: 4, memory: 16Gi}}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2 # a pod takes a whole node, so that its GPUs reach each other by NVLink
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: m2scale
                envFrom: [{secretRef: {name: m2scale}}]
                securityContext: {capabilities: {add: [IPC_LOCK]}} # RDMA pins memory
                # Add your device plugin's RDMA resource here. `m2scale check` shows the bandwidth that NCCL gets.
                resources: {limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}}
