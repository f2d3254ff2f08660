//! A status, for people.

use super::Status;
use crate::common::model::report::printable;

pub fn details(status: &Status) -> String {
    let aside = |aside: Option<&str>| aside.map(|aside| format!(" ({aside})")).unwrap_or_default();
    let trouble = match (status.workspace.exists(), status.trusted) {
        (false, _) => Some("gone; `dual prune` removes its container"),
        (_, false) => Some("not trusted; see `dual trust`"),
        _ => None,
    };
    let mut rows: Vec<(&str, String)> = vec![
        ("workspace", format!("{}{}", status.workspace.display(), aside(trouble))),
        ("name", status.name.clone()),
        (
            "container",
            format!("{}, {}{}", status.container, status.state, aside(status.attached.then_some("attached"))),
        ),
    ];
    rows.extend(status.pod.as_ref().map(|pod| ("pod", pod.to_string())));
    rows.extend(status.synced.then(|| ("files", "a copy, kept in step".into())));
    rows.extend(status.image.clone().map(|image| ("image", image)));
    rows.push(("transport", format!("{}{}", status.transport, aside(status.transport_reason.as_deref()))));
    for port in &status.ports {
        rows.extend([("port", format!("{} at {}", port.port, port.url)), ("url", port.named_url.clone())]);
    }
    let until = if status.transport == "plain" { "on this transport" } else { "until the next command, or `dual up`" };
    rows.extend(status.closed_ports.iter().map(|port| ("port", format!("{port}, closed {until}"))));
    rows.extend(status.commands.iter().map(|command| ("running", command.clone())));
    rows.extend(status.containers.iter().map(|own| ("docker", format!("{}, {} ({})", own.name, own.state, own.image))));
    rows.iter().map(|(label, value)| format!("{label:<10} {}", printable(value))).collect::<Vec<String>>().join("\n")
}
