# A SzCORE container. This file has not been built; its entry point is tested.
#   docker build -t ictaflow .
#   docker run --network none -v "$PWD/data:/data:ro" -v "$PWD/out:/output" -e INPUT=a.edf -e OUTPUT=a.tsv ictaflow
# It detects with `builtin`. For a model of your own, add -v "$PWD/results/channelwise/model:/model:ro".
FROM python:3.14-slim
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 && rm -rf /var/lib/apt/lists/*
WORKDIR /ictaflow
COPY pyproject.toml README.md LICENSE Snakefile config.yaml ./
COPY envs envs
COPY workflow workflow
COPY profiles profiles
COPY src src
RUN pip install --no-cache-dir --constraint envs/constraints.txt .
VOLUME ["/data", "/output"]
CMD ["ictaflow-szcore"]
