apiVersion: v1
data:
  OMP_NUM_THREADS: "4"
kind: ConfigMap
metadata:
  name: tuning-8c55t462hm
  namespace: vision
---
apiVersion: v1
data:
  PIN: NDcxMQ==
kind: Secret
metadata:
  name: login-hk85f4cd44
  namespace: vision
type: Opaque
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app: ocr
  name: ocr
  namespace: vision
spec:
  replicas: 1
  selector:
    matchLabels:
      app: ocr
  strategy: {}
  template:
    metadata:
      labels:
        app: ocr
    spec:
      containers:
      - command:
        - python
        - app.py
        envFrom:
        - configMapRef:
            name: tuning-8c55t462hm
        - secretRef:
            name: login-hk85f4cd44
        image: my-app:1.4
        name: my-app
        resources: {}
status: {}
