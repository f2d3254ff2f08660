//! How a workspace's `[servers]` are. The fields are those of `servers` in `dual status --json`.

use serde::Serialize;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::settings::Server;
use crate::common::servers::{Exit, Report};
use crate::host::broker::single;
use crate::host::run::servers::Client;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::docker::inventory::Summary;

#[derive(Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub state: State,
    pub exit_code: Option<u8>,
    #[serde(skip)]
    ran_out_of_memory: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Exited,
    /// It has not been started since its container was.
    Stopped,
    /// The container is paused, or does not answer.
    Unknown,
}

impl ServerStatus {
    /// The configured servers, and after them those that have left the settings but were started.
    pub fn all(
        configured: &[Server],
        dir: &WorkspaceDir,
        container: Option<&Summary>,
        invocation: &Invocation,
    ) -> Vec<Self> {
        let has_servers = |container: &&Summary| !matches!(dir.has_started_servers(&container.id), Ok(false));
        let reports = match container.filter(has_servers) {
            Some(container) if container.state == "running" => {
                let record = dir.record().filter(|record| record.id == container.id);
                let list = |record| Client::new(dir, record, invocation, single::open)?.list();
                record.and_then(|record| list(record).or_log("list the servers"))
            }
            Some(container) if container.state == "paused" => None,
            _ => Some(Vec::new()),
        };
        Self::merge(configured, reports)
    }

    /// `reports` is `None` if the container could not be asked.
    fn merge(configured: &[Server], reports: Option<Vec<Report>>) -> Vec<Self> {
        let otherwise = if reports.is_some() { State::Stopped } else { State::Unknown };
        let mut all: Vec<Self> =
            configured.iter().map(|server| Self::new(server.name.clone(), otherwise, None)).collect();
        for Report { name, exit, .. } in reports.into_iter().flatten() {
            let found = Self::new(name, if exit.is_some() { State::Exited } else { State::Running }, exit);
            match configured.iter().position(|server| server.has_name(&found.name)) {
                Some(index) => all[index] = Self { name: configured[index].name.clone(), ..found },
                None => all.push(found),
            }
        }
        all
    }

    fn new(name: String, state: State, exit: Option<Exit>) -> Self {
        let ran_out_of_memory = exit.as_ref().is_some_and(|exit| exit.ran_out_of_memory);
        Self { name, state, exit_code: exit.map(|exit| exit.code), ran_out_of_memory }
    }

    /// For one workspace's status.
    pub fn details(&self) -> String {
        let name = &self.name;
        match (self.state, self.exit_code) {
            (_, Some(code)) => {
                let cause = if self.ran_out_of_memory { " for lack of memory" } else { "" };
                format!("{name}, exited with code {code}{cause} (`dual logs {name}` has its output)")
            }
            (State::Running, _) => format!("{name}, running"),
            (State::Stopped, _) => format!("{name}, stopped (`dual up` starts it)"),
            _ => format!("{name}, unknown (the container does not answer)"),
        }
    }

    /// For the table of many workspaces.
    pub fn summary(&self) -> String {
        let name = &self.name;
        match (self.state, self.exit_code) {
            (_, Some(code)) => format!("{name} (exited {code})"),
            (State::Running, _) => name.clone(),
            (State::Stopped, _) => format!("{name} (stopped)"),
            _ => format!("{name} (unknown)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_is_listed_once_and_none_is_guessed() {
        let configured = ["Web", "css", "worker"].map(|name| Server { name: name.into(), command: "serve".into() });
        let report = |name: &str, code: Option<u8>| {
            let exit = code.map(|code| Exit { code, ..Exit::default() });
            Report { name: name.into(), exit, ports: Vec::new(), change: None }
        };
        for (reports, expected) in [
            (None, "Web (unknown), css (unknown), worker (unknown)"),
            (
                Some(vec![report("css", Some(3)), report("old", None), report("web", None)]),
                "Web, css (exited 3), worker (stopped), old",
            ),
        ] {
            let all = ServerStatus::merge(&configured, reports);
            assert_eq!(all.iter().map(ServerStatus::summary).collect::<Vec<String>>().join(", "), expected);
        }
    }
}
