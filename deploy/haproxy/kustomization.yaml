# Lets ../kubernetes use the file that compose does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: offrun-proxy
    files: [haproxy.cfg]
