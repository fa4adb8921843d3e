"""A container of a Kubernetes manifest runs on Docker with what the manifest gives it."""

MANIFEST = """
kind: ConfigMap
apiVersion: v1
metadata: {name: scripts}
data:
  check.sh: |
    #!/bin/sh
    set -ex
    test "$(id -u):$(id -g) $THREADS" = "1000:2000 1"
    test "$(cat /keys/pin)" = "$pin"
    test "$(df -k --output=size /dev/shm | tail -n 1)" -eq 102400
    touch /cache/file
    test -z "$(ls /usr/share/doc)"
    echo "took 400 with $pin"
---
kind: Secret
apiVersion: v1
metadata: {name: keys}
stringData: {pin: zq7x}
---
kind: Job
apiVersion: batch/v1
metadata: {name: check}
spec:
  template:
    spec:
      securityContext: {runAsUser: 1000, runAsGroup: 2000}
      containers:
        - name: check
          image: IMAGE
          envFrom: [{secretRef: {name: keys}}]
          env: [{name: THREADS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
          resources: {limits: {cpu: 900m, memory: 500M}}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: keys, mountPath: /keys}
            - {name: shm, mountPath: /dev/shm}
            - {name: cache, mountPath: /cache}
            - {name: hiding, mountPath: /usr/share/doc}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
        - {name: keys, secret: {secretName: keys}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 100Mi}}
        - {name: cache, emptyDir: {}}
        - {name: hiding, emptyDir: {}}
"""


def test_the_container_gets_its_files_and_limits_and_no_result_holds_the_secret(matrix, base, one_launch):  # fmt: skip
    matrix.write("job.yaml", MANIFEST.replace("IMAGE", base))
    work = "command: {run: /scripts/check.sh, time: 'took (\\d+)'}"
    run, summary = one_launch(f"kubernetes: job.yaml\n{work}", layers=False)
    assert summary.measurements[0].mean_ms == 400
    [fingerprint] = run.fingerprints.values()
    assert float(fingerprint.facts["cgroup.cpus"]) == 0.9
    read_back = [key for key in fingerprint.witnesses if key.startswith("files.")]
    assert read_back == ["files./scripts/check.sh"]
    files = (path for path in run.folder.rglob("*") if path.is_file())
    assert [path.name for path in files if b"zq7x" in path.read_bytes()] == []
