# Is it better to serve from two threads or from two processes?
model: builtin:detector
threads: 1
metric: throughput
environments:
  alone: {}
  two-streams: {streams: 2}
  two-replicas: {replicas: 2}
