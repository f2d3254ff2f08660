//! What dual knows of a compose project.
