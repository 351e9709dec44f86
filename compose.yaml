# So that `docker compose up` works here too.
name: offrun
include:
  - deploy/compose.yaml
