apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: offrun
    includeSelectors: true
resources:
  - servers.yaml
  - proxy.yaml
  - ../haproxy
images:
  - name: offrun # Set newName to where you have pushed the image.
    newTag: 0.1.0
secretGenerator:
  # There is no built-in token, so make this file first: (umask 077; openssl rand -hex 24 > tokens)
  - name: offrun-tokens
    files: [tokens]
