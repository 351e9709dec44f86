"""Mixed calls on every runtime, while workers, clients, connections and models come and go."""
