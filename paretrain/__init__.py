"""Post-train language models on several objectives at once."""
