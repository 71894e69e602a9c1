"""From a config to a checked design: its axes, cells and arms."""
