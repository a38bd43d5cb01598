"""The bundled meta-dataset and the predictors pretrained on it."""
