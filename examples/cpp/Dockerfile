ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ libopencv-dnn-dev \
 && rm -rf /var/lib/apt/lists/*
