---
# Source: ocr/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prod-ocr
  labels:
    helm.sh/chart: ocr-0.1.0
    app.kubernetes.io/name: ocr
    app.kubernetes.io/instance: prod
    app.kubernetes.io/version: "1.16.0"
    app.kubernetes.io/managed-by: Helm
automountServiceAccountToken: true

---
# Source: ocr/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: prod-ocr
  labels:
    helm.sh/chart: ocr-0.1.0
    app.kubernetes.io/name: ocr
    app.kubernetes.io/instance: prod
    app.kubernetes.io/version: "1.16.0"
    app.kubernetes.io/managed-by: Helm
spec:
  type: ClusterIP
  ports:
    - port: 8000
      targetPort: http
      protocol: TCP
      name: http
  selector:
    app.kubernetes.io/name: ocr
    app.kubernetes.io/instance: prod

---
# Source: ocr/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prod-ocr
  labels:
    helm.sh/chart: ocr-0.1.0
    app.kubernetes.io/name: ocr
    app.kubernetes.io/instance: prod
    app.kubernetes.io/version: "1.16.0"
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ocr
      app.kubernetes.io/instance: prod
  template:
    metadata:
      labels:
        helm.sh/chart: ocr-0.1.0
        app.kubernetes.io/name: ocr
        app.kubernetes.io/instance: prod
        app.kubernetes.io/version: "1.16.0"
        app.kubernetes.io/managed-by: Helm
    spec:
      serviceAccountName: prod-ocr
      securityContext:
        runAsUser: 1000
      containers:
        - name: ocr
          image: "my-app:1.4"
          imagePullPolicy: IfNotPresent
          ports:
            - name: http
              containerPort: 8000
              protocol: TCP
          livenessProbe:
            httpGet:
              path: /
              port: http
          readinessProbe:
            httpGet:
              path: /
              port: http
          resources:
            limits:
              cpu: 1500m
              memory: 1Gi
---
# Source: ocr/templates/tests/test-connection.yaml
apiVersion: v1
kind: Pod
metadata:
  name: "prod-ocr-test-connection"
  labels:
    helm.sh/chart: ocr-0.1.0
    app.kubernetes.io/name: ocr
    app.kubernetes.io/instance: prod
    app.kubernetes.io/version: "1.16.0"
    app.kubernetes.io/managed-by: Helm
  annotations:
    "helm.sh/hook": test
spec:
  containers:
    - name: wget
      image: busybox
      command: ['wget']
      args: ['prod-ocr:8000']
  restartPolicy: Never

