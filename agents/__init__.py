"""The loop and its agents: Observer, Probe, Compressor and Executor."""
