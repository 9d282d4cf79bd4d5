"""From a trained model to scene graphs."""
