"""Real faults under the real binary: `kill -9`, a full disk and a power cut."""
