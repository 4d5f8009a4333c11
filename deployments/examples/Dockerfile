# From the checkout's root:
#   docker build -f deployments/examples/Dockerfile -t cier .
#   docker run --rm --gpus all --shm-size 2g --user "$(id -u)" -v "$PWD:/project" cier doctor
FROM python:3.14-slim

COPY pyproject.toml constraints.txt README.md prefect.yaml /source/
COPY cier /source/cier
COPY data_checks /source/data_checks
COPY deployments /source/deployments
COPY flows /source/flows
# Triton, which PyTorch and DeepSpeed import on a GPU, needs a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && pip install --no-cache-dir -c /source/constraints.txt "/source[dask]"

WORKDIR /project
ENV HOME=/project/.cier/home USER=cier
ENTRYPOINT ["cier"]
