//! The pod that a workspace gets. No I/O happens here.
//!
//! All its files are in one emptyDir. A first container, of the same image, makes a directory there for each mount,
//! so that the user owns them, and the account files that an ordinary user could not write in place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::model::remote::Kubernetes;
use crate::common::model::report::quote;
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::RUNTIME;
use crate::host::target::account::Account;
use crate::host::target::copy;
use crate::host::target::hosts::Hosts;

pub const CONTAINER: &str = "workspace";
pub const SPEC_ANNOTATION: &str = "dual.shape";
/// Where the first container has the emptyDir.
const STAGE: &str = "/.dual-stage";

pub struct Manifest<'a> {
    pub name: &'a str,
    pub spec: &'a ContainerSpec,
    pub settings: &'a Kubernetes,
    pub image: &'a str,
    pub platform: Option<&'a str>,
    pub account: &'a Account,
    /// The container runs as root, and commands become the user.
    pub has_root: bool,
    pub labels: Value,
    pub hostname: &'a str,
    /// `NAME.localhost`.
    pub own_name: &'a str,
    pub hosts: &'a Hosts,
    pub git_config: &'a str,
    pub time_zone: Option<&'a str>,
}

impl Manifest<'_> {
    fn host_aliases(&self) -> Vec<Value> {
        // Kubernetes takes only a proper DNS name, and each address once.
        let is_label = |label: &str| !label.is_empty() && !label.contains('_') && label.trim_matches('-') == label;
        let mut by_address = BTreeMap::from([("127.0.0.1".to_string(), vec![self.own_name.to_string()])]);
        for (address, name) in self.hosts.0.iter().filter(|(_, name)| name.split('.').all(is_label)) {
            by_address.entry(address.to_string()).or_default().push(name.to_ascii_lowercase());
        }
        by_address.into_iter().map(|(ip, hostnames)| json!({ "ip": ip, "hostnames": hostnames })).collect()
    }

    pub fn json(&self) -> serde_json::Result<Value> {
        let mount =
            |path: &Path, directory: String| json!({ "name": "files", "mountPath": path, "subPath": directory });
        let mut mounts: Vec<Value> = self.targets().map(|target| mount(target, self.staged(target))).collect();
        mounts.push(json!({ "name": "shm", "mountPath": "/dev/shm" }));
        // With root they are no mounts, because a package's installer must be able to replace these files.
        let files = self.account.files().map(|(path, _)| mount(path.as_ref(), self.staged(&copy_of(path))));
        if !self.has_root {
            mounts.extend(files);
        }
        let own = self.account.files().map(|(path, _)| format!("cat {} > {path}; ", copy_of(path).display()));
        // As PID 1, the shell reaps orphans while it waits.
        let idle = format!(
            "{}trap 'exit 0' TERM; while :; do sleep {} & wait; done",
            if self.has_root { own.concat() } else { String::new() },
            i32::MAX
        );
        let architecture = self.platform.and_then(|platform| platform.split('/').nth(1));
        let mut selector = json!({ "kubernetes.io/os": "linux" });
        architecture.into_iter().for_each(|it| selector["kubernetes.io/arch"] = it.into());
        let (uid, gid) = if self.has_root { (0, 0) } else { (self.account.uid, self.account.gid) };
        // Files in /dev/shm count as memory, so a full one must leave room for commands.
        let mut shared_memory = json!({ "medium": "Memory" });
        if let Some(limit) = memory_bytes(self.settings) {
            shared_memory["sizeLimit"] = (limit / 2).to_string().into();
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "labels": self.labels,
                "annotations": { SPEC_ANNOTATION: serde_json::to_string(self.spec)? },
            },
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "hostname": self.hostname,
                "hostAliases": self.host_aliases(),
                "nodeSelector": selector,
                "securityContext": {
                    "runAsUser": uid,
                    "runAsGroup": gid,
                    "runAsNonRoot": !self.has_root,
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "volumes": [{ "name": "files", "emptyDir": {} }, { "name": "shm", "emptyDir": shared_memory }],
                "initContainers": [self.container("prepare", &self.preparation(), &[json!({ "name": "files", "mountPath": STAGE })])],
                "containers": [self.container(CONTAINER, &idle, &mounts)],
            },
        }))
    }

    fn container(&self, name: &str, script: &str, mounts: &[Value]) -> Value {
        // Kubernetes reads `$(NAME)` in a command and in a value as a variable, and `$$` as `$`.
        let literal = |text: &str| text.replace('$', "$$");
        let amounts = [("cpu", &self.settings.cpu), ("memory", &self.settings.memory)];
        let amounts: serde_json::Map<String, Value> =
            amounts.into_iter().filter_map(|(key, amount)| Some((key.into(), amount.as_deref()?.into()))).collect();
        let variables = self.time_zone.map(|zone| json!({ "name": "TZ", "value": literal(zone) }));
        json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/bin/sh", "-c", literal(script)],
            "workingDir": "/",
            "env": variables.as_slice(),
            "resources": { "requests": amounts, "limits": amounts },
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": if self.has_root { &[][..] } else { &["ALL"] } },
            },
        })
    }

    fn preparation(&self) -> String {
        let inside = |path: &Path| quote(&format!("{STAGE}/{}", self.staged(path)));
        let directories = self.targets().chain(copy::directories_between_mounts(self.spec));
        let mut lines =
            vec![format!("set -e; mkdir -p {}", directories.map(inside).collect::<Vec<String>>().join(" "))];
        lines.push(format!("printf %s {} > {}", quote(self.git_config), inside(copy::GIT_CONFIG.as_ref())));
        for (path, ours) in self.account.files() {
            let ours = quote(&ours.join("\n"));
            lines.push(format!("{{ printf '%s\\n' {ours}; cat {path} || :; }} > {}", inside(&copy_of(path))));
        }
        lines.extend(self.has_root.then(|| format!("chown -R {} {STAGE}/*", self.account.user())));
        lines.join("\n")
    }

    fn targets(&self) -> impl Iterator<Item = &Path> {
        let own = self.spec.mounts.iter().map(|mount| mount.target.as_path());
        [Path::new(RUNTIME)].into_iter().chain(own)
    }

    /// Where the emptyDir has a path of the container's.
    fn staged(&self, path: &Path) -> String {
        let around =
            self.targets().enumerate().filter_map(|(index, target)| Some((index, path.strip_prefix(target).ok()?)));
        let (index, rest) = around.min_by_key(|(_, rest)| rest.as_os_str().len()).unwrap_or((0, path));
        Path::new(&index.to_string()).components().chain(rest.components()).collect::<PathBuf>().display().to_string()
    }
}

/// The pod's limit on memory. In Kubernetes a unit without an `i` is a power of 1000.
pub fn memory_bytes(settings: &Kubernetes) -> Option<u64> {
    let text = settings.memory.as_deref()?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|it| it.eq_ignore_ascii_case(unit.trim_end_matches('i')))?;
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    Some((number.parse::<f64>().ok()? * base.powi(power as i32)) as u64)
}

fn copy_of(account_file: &str) -> PathBuf {
    Path::new(RUNTIME).join(account_file.trim_start_matches("/etc/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_of_memory_is_read_as_kubernetes_reads_it() {
        for (text, bytes) in [("1.5Gi", 3 << 29), ("512M", 512_000_000), ("64Ki", 65_536), ("2000000", 2_000_000)] {
            assert_eq!(memory_bytes(&Kubernetes { memory: Some(text.into()), ..Kubernetes::default() }), Some(bytes));
        }
    }
}
