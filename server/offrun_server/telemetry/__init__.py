"""What the server tells its operator: metrics, traces and logs."""
