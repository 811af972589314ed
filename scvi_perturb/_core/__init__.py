"""What both models and the evaluation share."""
