"""The passes over the files, and the tables and summaries that they leave."""
