"""One file for each runtime, named as in the spec, with `open_engine(job, model, profiling)`."""
