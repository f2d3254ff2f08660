//! Reads YAML as compose does.

use serde_json::Value;
use serde_saphyr::NonFiniteFloatPolicy;

/// Each document in it. The error is one line, with the place.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        // Many services may share one anchor.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())
}
