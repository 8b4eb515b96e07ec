# From the repository's root: docker build -f cluster/Dockerfile -t distjig:0.3.0 .
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY distjig /src/distjig
COPY datasets /src/datasets
ARG RAY_VERSION=2.61.0
# ray[default] adds the Jobs API, through which a RayJob is submitted.
RUN pip install --no-cache-dir /src "ray[default]==$RAY_VERSION" && rm -rf /src

RUN useradd --create-home ray
USER ray
WORKDIR /home/ray
# With statistics disabled Ray still sends one report, unless the report's URL is invalid.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off

# Compile the kernels now. Nodes with another kind of processor compile again on first use.
RUN distjig demo -o /tmp/demo && rm -rf /tmp/demo
