"""Many runs in one command. The process that leads a sweep never loads torch."""
