//! Copies trees in temporary directories.
