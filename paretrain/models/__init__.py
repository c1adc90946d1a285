"""The network: prompts and modes, the prefix-tree forward pass, the sampler and export."""
