# A Service alone balances connections, so it would send a lease's several connections to different servers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offrun-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/component: proxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        runAsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: proxy}
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, since HAProxy uses no search domains.
            - {name: SERVERS, value: offrun-servers.$(NAMESPACE).svc.cluster.local}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          livenessProbe:
            tcpSocket: {port: http}
          readinessProbe:
            # A server answers it, so the proxy is ready once it has found one.
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Time for the Service to stop sending it connections.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: offrun-proxy}
---
apiVersion: v1
kind: Service
metadata:
  name: offrun
spec:
  selector: {app.kubernetes.io/component: proxy}
  ports:
    - {name: http, port: 8000}
    - {name: grpc, port: 8001, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offrun-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: proxy}
