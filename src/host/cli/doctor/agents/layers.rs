//! Reads the settings that an agent would start with in a project, from all of its files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Context, Result};
use crate::host::agents::Agent;
use crate::host::state::{files, git, text};

pub const CLAUDE_MANAGED: &str =
    if cfg!(not(linux)) { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };
const GEMINI_SYSTEM: &str = if cfg!(not(linux)) { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" };

#[derive(Default)]
pub struct Layers {
    /// Each file and its contents. An earlier file overrides a later one.
    pub files: Vec<(PathBuf, Value)>,
    /// Whether the user has told the agent to trust the project. `None` until the agent has asked.
    pub trusts_project: Option<bool>,
}

impl Layers {
    pub fn load(agent: &Agent, root: &Path, invocation: &Invocation) -> Result<Self> {
        let directory = agent.user_directory(invocation)?;
        let (system, project, own): (Vec<PathBuf>, &[&str], &[&str]) = match agent.name {
            "claude" => {
                let mut parts = files::entries(&Path::new(CLAUDE_MANAGED).join("managed-settings.d"));
                parts.retain(|file| file.extension() == Some("json".as_ref()));
                parts.sort_by(|a, b| b.cmp(a));
                parts.push(Path::new(CLAUDE_MANAGED).join("managed-settings.json"));
                (parts, &[".claude/settings.local.json", ".claude/settings.json"], &["settings.json"])
            }
            "codex" => (
                vec!["/etc/codex/requirements.toml".into(), "/etc/codex/managed_config.toml".into()],
                &[".codex/config.toml"],
                &["config.toml", "/etc/codex/config.toml"],
            ),
            "gemini" => {
                let moved = invocation.path_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH").map(PathBuf::from);
                let system = moved.unwrap_or(Path::new(GEMINI_SYSTEM).join("settings.json"));
                (vec![system], &[".gemini/settings.json"], &["settings.json"])
            }
            "copilot" => (
                Vec::new(),
                &[
                    ".github/copilot/settings.local.json",
                    ".github/copilot/settings.json",
                    ".claude/settings.local.json",
                    ".claude/settings.json",
                ],
                &["settings.json", "config.json"],
            ),
            _ => (Vec::new(), &[], &["sandbox.json", "cli-config.json"]),
        };
        let read_all = |files: Vec<PathBuf>| -> Result<Vec<(PathBuf, Value)>> {
            // Claude Code starts without a file that it cannot read.
            let files = files.into_iter().filter(|file| agent.name != "claude" || is_plain_json(agent, file));
            files.map(|file| read(&file).map(|settings| (file, settings))).collect()
        };
        let mut files = read_all(system)?;
        let project_index = files.len();
        files.extend(read_all(own.iter().map(|file| directory.join(file)).collect())?);
        let mut layers = Self { files, trusts_project: None };
        layers.trusts_project = match agent.name {
            "codex" => Some(layers.codex_trusts(root)),
            "gemini" => layers.gemini_trusts(root, &directory, invocation)?,
            "copilot" => {
                let mut folders = layers.items("/trustedFolders").filter_map(|(_, folder)| folder.as_str());
                Some(folders.any(|folder| root.starts_with(folder)))
            }
            _ => Some(true),
        };
        // Copilot can also be told to trust a project for one session.
        if layers.trusts_project == Some(true) || agent.name == "copilot" {
            layers
                .files
                .splice(project_index..project_index, read_all(project.iter().map(|file| root.join(file)).collect())?);
        }
        Ok(layers)
    }

    /// Each file that has a value at the JSON pointer, and that value.
    pub fn all(&self, pointer: &str) -> impl Iterator<Item = (&Path, &Value)> {
        self.files.iter().filter_map(move |(file, settings)| Some((file.as_path(), settings.pointer(pointer)?)))
    }

    /// The setting's value, which is null if no file has one.
    pub fn get(&self, pointer: &str) -> &Value {
        self.all(pointer).next().map_or(&Value::Null, |(_, value)| value)
    }

    /// The items of a list that the files add to, each with its file.
    pub fn items(&self, pointer: &str) -> impl Iterator<Item = (&Path, &Value)> {
        self.all(pointer).flat_map(|(file, list)| list.as_array().into_iter().flatten().map(move |item| (file, item)))
    }

    fn codex_trusts(&self, root: &Path) -> bool {
        let repository = git::Repository::around(root);
        let checkouts = repository.iter().flat_map(|found| [Some(found.top.clone()), git::main_checkout(found)]);
        let level = |path: PathBuf| self.get("/projects").get(path.to_str()?)?["trust_level"].as_str();
        [root.into()].into_iter().chain(checkouts.flatten()).find_map(level) == Some("trusted")
    }

    /// The longest rule that covers the project decides.
    fn gemini_trusts(&self, root: &Path, directory: &Path, invocation: &Invocation) -> Result<Option<bool>> {
        let forced = invocation.text_variable("GEMINI_CLI_TRUST_WORKSPACE").and_then(|value| value.parse().ok());
        if forced.is_some() || self.get("/security/folderTrust/enabled") == false {
            return Ok(forced.or(Some(true)));
        }
        let moved = invocation.path_variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH").map(PathBuf::from);
        let rules = read(&moved.unwrap_or(directory.join("trustedFolders.json")))?;
        let covers = |(path, level): &(&String, &Value)| {
            let folder = Path::new(path).ancestors().nth(usize::from(*level == "TRUST_PARENT"));
            folder.and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| root.starts_with(folder))
        };
        let rules = rules.as_object().into_iter().flatten();
        Ok(rules.filter(covers).max_by_key(|(path, _)| path.len()).map(|(_, level)| level != "DO_NOT_TRUST"))
    }
}

/// Whether the file is JSON with no comment or trailing comma. Only Claude Code accepts a byte order mark.
pub fn is_plain_json(agent: &Agent, file: &Path) -> bool {
    let bytes = if agent.name == "claude" { text::read(file).map(Vec::from) } else { text::bytes(file) };
    bytes.is_ok_and(|bytes| serde_json::from_slice::<Value>(&bytes).is_ok())
}

pub fn read(file: &Path) -> Result<Value> {
    let (text, doing) = (text::read_if_there(file)?.unwrap_or_default(), format!("read {}", file.display()));
    match file.extension() == Some("toml".as_ref()) {
        true => toml::from_str(&text).map_err(|error| error.message().to_owned()).context(doing),
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).context(doing),
    }
}
