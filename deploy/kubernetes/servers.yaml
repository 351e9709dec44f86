apiVersion: apps/v1
kind: Deployment
metadata:
  name: offrun
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      automountServiceAccountToken: false
      # Or the Service named offrun would set OFFRUN_PORT to a URL.
      enableServiceLinks: false
      # Longer than --unready-seconds and --drain-seconds together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: server}
      containers:
        - name: offrun
          image: offrun
          args: [serve]
          env:
            - {name: OFFRUN_TOKEN_FILE, value: /etc/offrun/tokens}
            - {name: OFFRUN_METRICS_PORT, value: "8002"}
            - {name: OFFRUN_LOG_FORMAT, value: json}
            - {name: OFFRUN_UNREADY_SECONDS, value: "3"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The server is live while its models load, and ready once they have.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            # The runtimes size their thread pools from the CPU limit.
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /var/lib/offrun/models}
            - {name: cache, mountPath: /var/cache/offrun}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/offrun, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: offrun-models}
        - name: cache
          persistentVolumeClaim: {claimName: offrun-cache}
        - name: tmp
          emptyDir: {}
        - name: tokens
          secret: {secretName: offrun-tokens, defaultMode: 288} # 0440
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: offrun-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
# Shared, so that a new pod compiles nothing.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: offrun-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
---
# How the proxy finds the servers. It checks them itself, and a lease must reach its own even when that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: offrun-servers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8000}
    - {name: grpc, port: 8001}
    - {name: metrics, port: 8002}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offrun
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: server}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: offrun
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: offrun}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # Slowly, since a server that goes takes its leases with it.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
