//! Compares what a command can observe on the host and in the container.

use serde::Serialize;

use super::capture::{output_of, routed};
use crate::common::model::observation;
use crate::common::model::report::{self, Context, Result, printable};

const WIDTH: usize = 38;

#[derive(Serialize)]
pub struct Row {
    name: &'static str,
    host: String,
    container: String,
    /// Why the two differ, when they do.
    note: Option<&'static str>,
}

/// Runs the supervisor's binary in the container to take the observations, so the image needs no shell.
pub fn observe(supervisor: &[String]) -> Result<Vec<Row>> {
    let seen = output_of(routed(supervisor).arg("observe"))?;
    let inside: Vec<(String, String)> = serde_json::from_str(&seen).context("read what the container observed")?;
    let rows = observation::take().into_iter().zip(inside);
    Ok(rows
        .map(|((name, host), (_, container))| Row {
            name,
            note: if host == container { None } else { Some(why(name)) },
            host,
            container,
        })
        .collect())
}

fn why(name: &str) -> &'static str {
    match name {
        "PATH" => "it is the image's, after your entries in the workspace, and without the shims",
        "platform" => "cannot be hidden: the container runs on the engine's Linux",
        "PID 1" => "cannot be hidden: the container has its own processes",
        "cgroup" => "cannot be hidden: the kernel shows the container's",
        "user" => "the engine is rootless, or the container is attached and has its own user",
        "hostname" => "an attached container keeps its own, and a pod's can have no dots or capitals",
        _ => "an attached container keeps its own",
    }
}

pub fn print(rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    report::answer(format!("\n{:<10} {:<WIDTH$} container", "", "host"))?;
    for Row { name, host, container, note } in rows {
        let (host, container) = (printable(host), printable(container));
        let gap = if host.chars().count() > WIDTH { format!("\n{:<10} {:<WIDTH$}", "", "") } else { String::new() };
        report::answer(format!("{name:<10} {host:<WIDTH$}{gap} {container}"))?;
        note.iter().try_for_each(|note| report::answer(format!("{:<10} ({note})", "")))?;
    }
    report::answer(
        "\nThe mounts in /proc/self/mountinfo, /.dual-runtime and the engine's own marker files also show a container.",
    )
}
