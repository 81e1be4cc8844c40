"""The report: sections drawn from results.json alone, and the page that shows them."""
