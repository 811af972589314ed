"""How each timed tool trains and predicts. A module imports only its own tool, so memory is comparable."""
