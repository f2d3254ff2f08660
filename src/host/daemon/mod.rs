//! What the broker, the router and the publisher share: how a daemon starts, and how it is spoken to.
