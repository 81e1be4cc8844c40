"""From event files to tables of selected events."""
