//! A status, for people: all of one workspace's, or a line for each of many.

use std::path::Path;

use super::facts::{Port, Problem, Status};
use super::servers::ServerStatus;
use crate::common::model::localhost::is_for_a_browser;
use crate::common::model::report::printable;
use crate::host::cli::prune::describe_volume;
use crate::host::docker::stack::Container;

/// How many ports, servers or containers a line of the table names.
const MAX_ITEMS: usize = 3;
const MAX_COMMAND: usize = 40;
const COLUMNS: [&str; 9] =
    ["NAME", "STATE", "SERVES", "SERVERS", "CONTAINERS", "MEMORY", "LAST USED", "DIRECTORY", "COMMANDS"];

type Row = [String; COLUMNS.len()];

pub fn details(status: &Status) -> String {
    let aside = |aside: Option<&str>| aside.map(|aside| format!(" ({aside})")).unwrap_or_default();
    let is_stopped = status.problem.is_none() && status.state == "exited";
    let about_container =
        status.attached.then_some("attached").or(is_stopped.then_some("the next command, or `dual up`, starts it"));
    let mut rows: Vec<(&str, String)> = vec![
        ("workspace", format!("{}{}", status.workspace.display(), aside(status.problem.map(describe)))),
        ("name", status.name.clone()),
        ("container", format!("{}, {}{}", status.container, status.state, aside(about_container))),
    ];
    rows.extend(status.pod.as_ref().map(|pod| ("pod", pod.to_string())));
    rows.extend(status.synced.then(|| ("files", "a copy, kept in step".into())));
    rows.extend(status.image.clone().map(|image| ("image", image)));
    rows.push(("transport", format!("{}{}", status.transport, aside(status.transport_reason.as_deref()))));
    rows.extend(status.usage.details());
    for Port { port, host_port, url, named_url, .. } in &status.ports {
        match is_for_a_browser(*port) {
            true => rows.extend([("port", format!("{port} at {url}")), ("url", named_url.clone())]),
            false => rows.push(("port", format!("{port} at 127.0.0.1:{host_port}"))),
        }
    }
    let until = if status.transport == "plain" { "on this transport" } else { "until the next command, or `dual up`" };
    rows.extend(status.closed_ports.iter().map(|port| ("port", format!("{port}, closed {until}"))));
    rows.extend(status.servers.iter().map(|server| ("server", server.details())));
    rows.extend(status.commands.iter().map(|command| ("running", command.clone())));
    rows.extend(status.containers.iter().map(|own| ("docker", format!("{}, {} ({})", own.name, own.state, own.image))));
    rows.iter().map(|(label, value)| format!("{label:<10} {}", printable(value))).collect::<Vec<String>>().join("\n")
}

/// The table of many workspaces. Below it comes a line for each workspace that needs something done.
pub fn table(statuses: &[Status], user_home: Option<&Path>) -> String {
    let heading = COLUMNS.map(String::from);
    let has_servers = statuses.iter().any(|status| !status.servers.is_empty());
    let is_shown: Vec<bool> = heading.iter().map(|title| title != "SERVERS" || has_servers).collect();
    let rows: Vec<Row> = [heading].into_iter().chain(statuses.iter().map(|status| row(status, user_home))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let line = |row: &Row| {
        let cells = row.iter().enumerate().filter(|(column, _)| is_shown[*column]);
        let cells = cells.map(|(column, cell)| format!("{cell:<0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_string()
    };
    let problems = statuses.iter().flat_map(|status| {
        let problem = status.problem.map(|problem| describe(problem).replace("NAME", &status.name));
        let volumes = status.volumes.iter().flatten().map(|volume| format!("  volume {}", describe_volume(volume)));
        problem.map(|problem| format!("{}: {problem}", status.name)).into_iter().chain(volumes)
    });
    rows.iter().map(line).chain(problems.map(|problem| printable(&problem))).collect::<Vec<String>>().join("\n")
}

fn row(status: &Status, user_home: Option<&Path>) -> Row {
    let (web, others): (Vec<&Port>, Vec<&Port>) = status.ports.iter().partition(|port| is_for_a_browser(port.port));
    let urls = web.iter().map(|port| port.named_url.clone());
    let serves = urls.chain(others.iter().map(|port| format!("port {}", port.port)));
    let directory = match user_home.and_then(|home| status.workspace.strip_prefix(home).ok()) {
        Some(within) => Path::new("~").join(within),
        None => status.workspace.clone(),
    };
    [
        status.name.clone(),
        status.state.clone(),
        list(serves.collect(), MAX_ITEMS),
        list(status.servers.iter().map(ServerStatus::summary).collect(), MAX_ITEMS),
        list(status.containers.iter().map(container).collect(), MAX_ITEMS),
        status.usage.memory().unwrap_or("-".into()),
        status.usage.age().unwrap_or("-".into()),
        directory.display().to_string(),
        list(status.commands.iter().map(|line| command(line)).collect(), 1),
    ]
    .map(|cell| printable(&cell))
}

fn list(items: Vec<String>, limit: usize) -> String {
    match items.len() {
        0 => "-".into(),
        count if count > limit => format!("{} and {} more", items[..limit].join(", "), count - limit),
        _ => items.join(", "),
    }
}

fn container(container: &Container) -> String {
    let name = container.service.as_ref().unwrap_or(&container.name);
    if container.state == "running" { name.clone() } else { format!("{name} ({})", container.state) }
}

/// Shortens a command. The directories of its program and its script would fill the column.
fn command(line: &str) -> String {
    let mut words: Vec<&str> = line.split(' ').collect();
    for word in words.iter_mut().take(2).filter(|word| word.starts_with('/')) {
        *word = word.rsplit('/').next().unwrap_or_default();
    }
    let line = words.join(" ");
    if line.chars().count() > MAX_COMMAND { format!("{line:.0$}...", MAX_COMMAND - 3) } else { line }
}

fn describe(problem: Problem) -> &'static str {
    match problem {
        Problem::Removed => "gone; `dual prune` stops what still runs, and `dual prune --data` deletes its data",
        Problem::Missing => "gone; `dual prune` stops what still runs, and `dual prune --data NAME` deletes its data",
        Problem::FileGone => "its .dual.toml is gone, so it goes on with the last trusted version until `dual down`",
        Problem::NoFile => "no .dual.toml, so commands pass through; `dual init` writes one",
        Problem::Untrusted => "not trusted; see `dual trust`",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_is_shortened_to_what_tells_it() {
        for (line, shown) in [
            ("/a/.venv/bin/python3 /a/.venv/bin/flask run --root /a/b", "python3 flask run --root /a/b"),
            ("node src/server.js", "node src/server.js"),
            (&"é".repeat(41), &format!("{}...", "é".repeat(37))),
        ] {
            assert_eq!(super::command(line), shown);
        }
    }
}
