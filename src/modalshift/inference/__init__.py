"""A saved model and its predictions. Never imports torch."""
