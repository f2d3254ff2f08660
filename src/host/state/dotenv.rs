//! Env files are read in `host::compose::env_file`.
