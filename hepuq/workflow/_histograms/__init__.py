"""From scored events to templates and distributions."""
