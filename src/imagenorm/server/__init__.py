"""The server of `imagenorm serve`: it serves an export over REST and gRPC, within limits, and monitors its inputs."""
