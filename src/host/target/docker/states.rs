//! Podman has states that Docker's API does not, and bollard refuses an answer that names one.

use bollard::models::{ContainerStateStatusEnum, HealthStatusEnum};
use serde_json::Value;

/// Gives the states in an inspected container the names that Docker would.
pub fn normalize(container: &mut Value) {
    if let Some(status) = container.pointer_mut("/State/Status") {
        match status.as_str().unwrap_or_default() {
            known if known.parse::<ContainerStateStatusEnum>().is_ok() => {}
            "configured" | "initialized" => *status = "created".into(),
            "stopped" => *status = "exited".into(),
            _ => *status = "dead".into(),
        }
    }
    if let Some(health) = container.pointer_mut("/State/Health/Status")
        && health.as_str().is_some_and(|health| health.parse::<HealthStatusEnum>().is_err())
    {
        *health = "none".into();
    }
}

#[cfg(test)]
mod tests {
    use bollard::models::ContainerInspectResponse;

    #[test]
    fn every_state_can_be_read() {
        for (said, expected) in
            [("running", "running"), ("stopped", "exited"), ("initialized", "created"), ("unknown", "dead")]
        {
            let mut container = serde_json::json!({ "State": { "Status": said, "Health": { "Status": "stopped" } } });
            super::normalize(&mut container);
            let read: ContainerInspectResponse = serde_json::from_value(container).unwrap();
            assert_eq!(read.state.unwrap().status.unwrap().to_string(), expected);
        }
    }
}
