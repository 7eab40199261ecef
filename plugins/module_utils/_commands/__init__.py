"""One file for each module: it parses the options, observes, plans, applies and reports."""
