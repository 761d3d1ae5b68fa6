"""The operations that large networks spend their time in: `plain` in torch, and `fused` in Triton."""
