"""From scene graphs to answers: who is who, their roles, the phases, and how long each action took."""
