"""Pages and tables made from the files in run folders. Nothing here loads torch."""
