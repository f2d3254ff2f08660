//! The client of the container engine.
