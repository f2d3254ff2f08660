//! Reads from a pod's status how far it has come. No I/O happens here.

use serde_json::Value;

const PULL_FAILURES: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"];
const START_FAILURES: [&str; 3] = ["CreateContainerError", "CreateContainerConfigError", "RunContainerError"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// The text says what the pod waits for.
    Starting(String),
    Unschedulable(String),
    NoImage(String),
    Running,
    /// It has failed, or is being deleted. It is never restarted.
    Ended(String),
}

pub fn of(pod: &Value) -> Phase {
    let (status, text) = (&pod["status"], |value: &Value| value.as_str().unwrap_or_default().to_string());
    let cause = |about: &Value| {
        let parts = [text(&about["reason"]), text(&about["message"])].map(|part| part.trim().to_string());
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join(": ")
    };
    let all = |key: &str| status[key].as_array().into_iter().flatten();
    let states = || all("initContainerStatuses").chain(all("containerStatuses")).map(|it| &it["state"]);
    let waits_for = |reasons: &[&str]| {
        states().map(|state| &state["waiting"]).find(|waiting| reasons.contains(&&*text(&waiting["reason"])))
    };
    let failed =
        states().map(|state| &state["terminated"]).find(|end| end["exitCode"].as_i64().is_some_and(|code| code != 0));
    let unscheduled = all("conditions").find(|it| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable");
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        Phase::Ended("it is being deleted".into())
    } else if status["reason"].is_null()
        && let Some(about) = failed.or(waits_for(&START_FAILURES))
    {
        Phase::Ended(cause(about))
    } else if status["phase"] == "Failed" || status["phase"] == "Succeeded" {
        Phase::Ended(Some(cause(status)).filter(|cause| !cause.is_empty()).unwrap_or("its container ended".into()))
    } else if let Some(waiting) = waits_for(&PULL_FAILURES) {
        Phase::NoImage(cause(waiting))
    } else if let Some(condition) = unscheduled {
        Phase::Unschedulable(text(&condition["message"]))
    } else if all("containerStatuses")
        .any(|it| it["name"] == super::manifest::CONTAINER && it["state"]["running"].is_object())
    {
        Phase::Running
    } else {
        Phase::Starting(states().find_map(|state| state["waiting"]["reason"].as_str()).unwrap_or("Pending").into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Phase::*;

    #[test]
    fn the_cause_is_found_wherever_the_status_has_it() {
        let init = |state| json!({ "phase": "Pending", "initContainerStatuses": [{ "state": state }] });
        let main =
            |state| json!({ "phase": "Running", "containerStatuses": [{ "name": "workspace", "state": state }] });
        let unschedulable = json!({ "type": "PodScheduled", "reason": "Unschedulable", "message": "no cpu" });
        for (status, expected) in [
            (json!({}), Starting("Pending".into())),
            (json!({ "conditions": [unschedulable] }), Unschedulable("no cpu".into())),
            (init(json!({ "waiting": { "reason": "PodInitializing" } })), Starting("PodInitializing".into())),
            (
                init(json!({ "waiting": { "reason": "ErrImagePull", "message": "404" } })),
                NoImage("ErrImagePull: 404".into()),
            ),
            (init(json!({ "terminated": { "exitCode": 0 } })), Starting("Pending".into())),
            (init(json!({ "terminated": { "exitCode": 128, "reason": "StartError" } })), Ended("StartError".into())),
            (main(json!({ "running": {} })), Running),
            (main(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } })), Ended("OOMKilled".into())),
            (json!({ "phase": "Failed", "reason": "Evicted", "message": "disk" }), Ended("Evicted: disk".into())),
        ] {
            assert_eq!(super::of(&json!({ "status": status })), expected);
        }
    }
}
