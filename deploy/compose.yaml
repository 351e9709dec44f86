name: offrun

services:
  offrun:
    build: ..
    ports:
      - "127.0.0.1:8001:8001"
    environment:
      # Only this host and this project's containers can reach the port. Before publishing it more
      # widely, replace this with OFFRUN_TOKEN_FILE.
      OFFRUN_NO_AUTH: "true"
    volumes:
      - cache:/var/cache/offrun
    # Longer than the server's own --drain-seconds.
    stop_grace_period: 40s
    restart: unless-stopped

volumes:
  cache:
