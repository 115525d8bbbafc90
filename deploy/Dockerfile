# Not built or run by this project's tests. From the checkout: docker build -f deploy/Dockerfile -t m2scale .
FROM python:3.11-slim

# g++ builds the optional CPU kernels. Triton needs it too. KubeRay's probes call wget.
# Without the verbs libraries, NCCL falls back from InfiniBand and RoCE to TCP.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget libibverbs1 ibverbs-providers librdmacm1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/m2scale
COPY . .
RUN DS_BUILD_OPS=0 pip install --no-cache-dir -c constraints.txt .
