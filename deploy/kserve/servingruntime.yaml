apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: offrun
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: offrun, version: "1", autoSelect: true, priority: 1}
    # Other runtimes take these too, so an InferenceService chooses this one with `runtime: offrun`.
    - {name: onnx, version: "1"}
    - {name: triton, version: "2"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: offrun:0.1.0 # Where you have pushed the image.
      # KServe puts what is at the storageUri in /mnt/models, and expects these two ports.
      args: [serve, /mnt/models, --http-port=8080, --port=9000, --metrics-port=8002, --unready-seconds=5]
      env:
        - {name: OFFRUN_LOG_FORMAT, value: json}
        - name: OFFRUN_TOKENS
          valueFrom:
            secretKeyRef: {name: offrun-tokens, key: tokens}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: cache, mountPath: /var/cache/offrun}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: cache
      emptyDir: {}
    - name: tmp
      emptyDir: {}
