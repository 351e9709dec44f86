name: offrun

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-image: &image
  build:
    context: ..
    args:
      EXTRAS: ${OFFRUN_EXTRAS:-onnx}

x-server: &server
  <<: [*locked-down, *image]
  command: [serve]
  environment:
    OFFRUN_TOKEN_FILE: /etc/offrun/tokens
    OFFRUN_METRICS_PORT: "8002"
    OFFRUN_LOG_FORMAT: json
    # HAProxy needs two failed checks, half a second apart.
    OFFRUN_UNREADY_SECONDS: "3"
  volumes:
    - models:/var/lib/offrun/models
    - cache:/var/cache/offrun
    - tokens:/etc/offrun:ro
  tmpfs: [/tmp]
  networks:
    default:
      aliases: [servers] # How HAProxy and Prometheus find them all.
  depends_on:
    first-start:
      condition: service_completed_successfully
  init: true
  # Longer than --unready-seconds and --drain-seconds together.
  stop_grace_period: 45s

services:
  first-start:
    <<: [*locked-down, *image]
    restart: "no"
    entrypoint: [python, -I, /first_start.py]
    # It gives each secret to the user who needs it.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - ./first_start.py:/first_start.py:ro
      - ../examples/models:/examples:ro
      - models:/var/lib/offrun/models
      - cache:/var/cache/offrun
      - tokens:/secrets/server
      - caller-token:/secrets/caller
      - grafana-password:/secrets/grafana

  offrun:
    <<: *server
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001

  app:
    <<: *locked-down
    profiles: [app]
    build:
      context: ..
      dockerfile: examples/fastapi_service/Dockerfile
    environment:
      OFFRUN_SERVER: offrun:8001
      OFFRUN_TOKEN_FILE: /etc/offrun/token
    volumes:
      - caller-token:/etc/offrun:ro
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      offrun:
        condition: service_healthy

  replica:
    <<: *server
    profiles: [replicas]
    scale: 2

  haproxy:
    <<: *locked-down
    profiles: [replicas]
    image: haproxy:2.6
    environment:
      SERVERS: servers
    volumes:
      - ./haproxy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - 127.0.0.1:9000:8000
      - 127.0.0.1:9001:8001
    depends_on: [offrun, replica]

  prometheus:
    <<: *locked-down
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    # It has no password, so it publishes no port. Grafana's Explore page queries it.
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *locked-down
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /etc/offrun/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/offrun.json
      # By default it contacts its makers.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - grafana-password:/etc/offrun:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      first-start:
        condition: service_completed_successfully
      prometheus:
        condition: service_started

volumes:
  models:
  cache:
  tokens:
  caller-token:
  grafana-password:
  prometheus:
  grafana:
