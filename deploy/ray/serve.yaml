# serve deploy deploy/ray/serve.yaml
applications:
  - name: offrun
    import_path: offrun_server.frontends.ray_serve:application
    # Every node needs these at the same paths.
    args:
      models: /var/lib/offrun/models
      token_file: /etc/offrun/tokens
    deployments:
      - name: offrun
        ray_actor_options:
          num_cpus: 1 # And num_gpus, with the cuda extra.
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          # Ray's own target of 2 would add replicas before a batch had formed.
          target_ongoing_requests: 16
