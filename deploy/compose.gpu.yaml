# docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build
x-cuda: &cuda
  build:
    args:
      EXTRAS: ${OFFRUN_EXTRAS:-cuda}

x-gpu: &gpu
  <<: *cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  first-start: *cuda # So that one build serves all three.
  offrun: *gpu
  replica: *gpu
