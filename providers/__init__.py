"""One small seam for each way of reaching a model."""
