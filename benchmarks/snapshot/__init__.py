"""Hold a change to the same results. It uses only the public interface."""
