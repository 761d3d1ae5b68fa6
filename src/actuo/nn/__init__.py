"""Networks and samplers. Nothing here knows of robots, files or training."""
