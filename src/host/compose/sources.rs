//! Reads a project's files without running compose, to find out what trust must cover, what to show the user, and
//! which files compose would read.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::env_file::{self, Variables};
use super::interpolation::expand;
use super::model::{Model, Service, strings};
use super::project::Project;
use crate::common::model::dev_container::{Fields, merge};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{Failure, Result};
use crate::host::state::paths::resolve;
use crate::host::state::{StateError, text, yaml};

/// The limit counts the files that are included and extended too.
const MAX_FILES: usize = 64;

/// Merges the files, and adds each file that compose would act on to `covered`, with the bytes that trust must cover.
/// In the model, only the paths of builds and env files have their variables filled in. Its name is the one that `.env` or a file gives.
pub fn read(files: &[PathBuf], invocation: &Invocation, covered: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<Model> {
    let mut reader = Reader::new(invocation, covered);
    let name = reader.project(files, None, &Variables::new())?;
    Ok(json!({ "name": name, "services": reader.services }).into())
}

/// Every file that compose reads or looks for before it knows what to make. `None` if dual cannot be sure of that.
pub fn inputs(project: &Project, invocation: &Invocation) -> Option<Vec<PathBuf>> {
    let ((env_files, variables), mut covered) = (project.env_files.contents(), Vec::new());
    let mut reader = Reader::new(invocation, &mut covered);
    reader.project(&project.files, Some(&project.directory), &variables).or_log("read the compose files")?;
    let (is_sure, others) = (reader.is_sure, reader.env_files);
    is_sure.then(|| covered.into_iter().map(|(file, _)| file).chain(env_files).chain(others).collect())
}

/// What the service runs and what it asks of the host, for the user to read.
pub fn summary(service: Service<'_>) -> String {
    let mut parts: Vec<String> = Vec::new();
    if service.is_built() {
        parts.push(format!("built in {}", service.get("build")["context"].as_str().unwrap_or(".")));
    } else {
        parts.extend(service.text("image").map(String::from));
    }
    for volume in service.get("volumes").as_array().into_iter().flatten() {
        // A source may have a colon in it here, as `${DIR:-.}` does.
        let source = volume.as_str().and_then(|volume| Some(volume.split_once(":/")?.0)).or(volume["source"].as_str());
        if let Some(source) = source.filter(|source| source.starts_with(['/', '.', '~', '$'])) {
            parts.push(format!("mounts {source}"));
        }
    }
    if *service.get("privileged") == true {
        parts.push("privileged".into());
    }
    for key in ["cap_add", "security_opt", "devices", "network_mode", "pid", "ipc"] {
        parts.extend(strings(service.get(key)).map(|value| format!("{key} {value}")));
    }
    parts.join(", ")
}

struct Reader<'a> {
    invocation: &'a Invocation,
    covered: &'a mut Vec<(PathBuf, Vec<u8>)>,
    services: Fields,
    /// How often a compose file has been opened.
    opened: usize,
    /// The files of variables and of labels, whether or not they exist.
    env_files: Vec<PathBuf>,
    /// No such file can have been missed.
    is_sure: bool,
}

impl<'a> Reader<'a> {
    fn new(invocation: &'a Invocation, covered: &'a mut Vec<(PathBuf, Vec<u8>)>) -> Self {
        Self { invocation, covered, services: Fields::new(), opened: 0, env_files: Vec::new(), is_sure: true }
    }

    /// Reads files that are merged, and returns the name that they give the project. Their paths are relative to
    /// `directory`, or else to the first file's directory. `outer` has variables that win over the `.env` there.
    fn project(&mut self, files: &[PathBuf], directory: Option<&Path>, outer: &Variables) -> Result<Option<String>> {
        let (base, first) = (directory.or(files[0].parent()).unwrap_or(Path::new("/")), self.covered.len());
        let dotenv = base.join(".env");
        let (dotenv_text, variables) = self.load(std::slice::from_ref(&dotenv), outer)?;
        let (mut services, mut name) = (Fields::new(), None);
        for file in files {
            let document = self.open(file)?;
            name = document["name"].as_str().map(String::from).or(name);
            for entry in document["include"].as_array().into_iter().flatten() {
                self.include(entry, base, &variables)?;
            }
            for (key, service) in document["services"].as_object().into_iter().flatten() {
                let service = self.service(service, &document, base, &variables)?;
                merge(&mut services, Fields::from_iter([(key.clone(), service.into())]));
            }
        }
        for build in services.values().filter_map(|service| service.get("build")) {
            let context = build["context"].as_str().map_or(base, Path::new);
            let written = build["dockerfile"].as_str().unwrap_or("Dockerfile");
            let dockerfile = resolve(context, &self.filled(written, &variables));
            if dockerfile.is_file() {
                self.cover(&dockerfile)?;
            }
        }
        let used = used_lines(&dotenv_text, &self.covered[first..]);
        if !used.is_empty() {
            self.covered.push((dotenv, used.into_bytes()));
        }
        merge(&mut self.services, services);
        Ok(variables.get("COMPOSE_PROJECT_NAME").cloned().or(name))
    }

    /// Reads one entry of `include`. Compose ignores the name of an included project.
    fn include(&mut self, entry: &Value, base: &Path, variables: &Variables) -> Result<()> {
        let paths = |written: &Value| -> Vec<PathBuf> {
            strings(written).map(|path| resolve(base, &self.filled(path, variables))).collect()
        };
        let (files, env_files) = (paths(entry.get("path").unwrap_or(entry)), paths(&entry["env_file"]));
        let directory = paths(&entry["project_directory"]).pop();
        for file in &env_files {
            self.cover(file)?;
        }
        if !files.is_empty() {
            let (_, variables) = self.load(&env_files, variables)?;
            self.project(&files, directory.as_deref(), &variables)?;
        }
        Ok(())
    }

    /// The text of the last env file, and the variables of all of them together with `outer`.
    fn load(&mut self, files: &[PathBuf], outer: &Variables) -> Result<(String, Variables)> {
        self.env_files.extend_from_slice(files);
        let (mut text, mut variables) = (String::new(), Variables::new());
        for file in files {
            let unreadable = |cause| StateError::Read { path: file.clone(), cause };
            text = env_file::read(file).map_err(unreadable)?;
            env_file::parse(&text, &|name| self.lookup(name, outer), &mut variables).map_err(unreadable)?;
        }
        variables.extend(outer.clone());
        Ok((text, variables))
    }

    /// The service merged with the one that it extends, and with absolute paths for its build's context and its env files.
    fn service(&mut self, service: &Value, document: &Value, base: &Path, variables: &Variables) -> Result<Fields> {
        let mut own = service.as_object().cloned().unwrap_or_default();
        if let Some(build) = own.get_mut("build") {
            if build.is_string() {
                *build = json!({ "context": build });
            }
            if let Some(Value::String(context)) = build.get_mut("context") {
                let written = self.filled(context, variables);
                *context =
                    if written.contains("://") { written } else { resolve(base, &written).display().to_string() };
            }
        }
        for key in ["env_file", "label_file"] {
            let Some(written) = own.get_mut(key) else { continue };
            let mut entries = written.as_array().cloned().unwrap_or_else(|| vec![written.clone()]);
            for entry in &mut entries {
                let Some(path) = entry.as_str().or(entry["path"].as_str()) else { continue };
                let path = self.filled(path, variables);
                self.is_sure &= !path.starts_with('~');
                let path = resolve(base, &path);
                *entry = json!({ "path": path.to_string_lossy(), "required": entry["required"] != false });
                self.env_files.push(path);
            }
            *written = entries.into();
        }
        let extends = &service["extends"];
        let Some(key) = extends.as_str().or(extends["service"].as_str()) else { return Ok(own) };
        let mut extended = match extends["file"].as_str().map(|file| resolve(base, &self.filled(file, variables))) {
            Some(file) => {
                let other = self.open(&file)?;
                self.service(&other["services"][key], &other, file.parent().unwrap_or(base), variables)?
            }
            None => {
                let mut rest = document.clone();
                // The parent is taken out of the document, so that a service that extends itself ends the recursion.
                let parent = rest["services"].get_mut(key).map(Value::take).unwrap_or_default();
                self.service(&parent, &rest, base, variables)?
            }
        };
        merge(&mut extended, own);
        Ok(extended)
    }

    /// Covers a compose file, and returns its documents merged into one.
    fn open(&mut self, file: &Path) -> Result<Value> {
        self.opened += 1;
        if self.opened > MAX_FILES * 4 || self.covered.len() > MAX_FILES {
            let message =
                format!("{}: the compose files name one another past the limit of {MAX_FILES}", file.display());
            return Err(Failure::new(message).hint("look for a loop of `include` or `extends`"));
        }
        self.cover(file)?;
        let documents = yaml::documents(&text::read(file)?).map_err(|cause| {
            Failure::new(format!("{}: {cause}", file.display()))
                .hint("fix that file, then run `dual trust`; it is YAML")
        })?;
        // Compose adds up values that the merge here replaces, such as a service's `env_file`.
        self.is_sure &= documents.len() < 2;
        let mut all = Fields::new();
        for document in documents.iter().filter_map(Value::as_object) {
            merge(&mut all, document.clone());
        }
        Ok(all.into())
    }

    fn cover(&mut self, file: &Path) -> Result<()> {
        if self.covered.iter().all(|(known, _)| known != file) {
            self.covered.push((file.into(), text::bytes(file)?));
        }
        Ok(())
    }

    fn filled(&self, path: &str, variables: &Variables) -> String {
        expand(path, &|name| self.lookup(name, variables)).unwrap_or_else(|| path.into())
    }

    /// The caller's environment wins, even with an empty value.
    fn lookup(&self, name: &str, variables: &Variables) -> Option<String> {
        match self.invocation.environment.iter().find(|(known, _)| known == name) {
            Some((_, value)) => Some(value.to_string_lossy().into()),
            None => variables.get(name).cloned(),
        }
    }
}

/// The lines of a `.env` that matter to compose. The others are the app's own settings, which may change without trust.
fn used_lines(dotenv: &str, files: &[(PathBuf, Vec<u8>)]) -> String {
    let texts: Vec<_> = files.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).chain([dotenv.into()]).collect();
    let matters = |name: &str| {
        let references = [format!("${name}"), format!("${{{name}")];
        name.starts_with("COMPOSE_")
            || references.iter().any(|reference| texts.iter().any(|text| text.contains(reference)))
    };
    let is_used = |line: &&str| {
        let first = line.trim().trim_start_matches("export ").split(['=', ':']).next().unwrap_or_default().trim();
        // A second entry may follow a quoted value on the same line.
        let mut names = env_file::parse(line, &|_| None, &mut Variables::new()).unwrap_or_default();
        names.push(first);
        // An open quote changes what the next lines mean.
        let spans_lines = ['"', '\''].iter().any(|&quote| line.matches(quote).count() % 2 == 1);
        !first.is_empty() && !first.starts_with('#') && (spans_lines || names.into_iter().any(matters))
    };
    dotenv.lines().filter(is_used).map(|line| format!("{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::state::files;

    #[test]
    fn trust_covers_each_line_that_sets_a_variable_of_the_files() {
        let files = [(PathBuf::new(), b"image: ${IMAGE}".to_vec())];
        let used = "IMAGE: a\nexport\tIMAGE=b\nA=\"x\" IMAGE=c\nCOMPOSE_PROFILES=d\n";
        assert_eq!(used_lines(&format!("SECRET=1\n{used}# IMAGE=e\n"), &files), used);
    }

    #[test]
    fn trust_covers_the_dockerfile_that_compose_would_build() {
        let build =
            |dockerfile: &str| format!("services: {{a: {{build: {{context: ., dockerfile: '{dockerfile}'}}}}}}");
        let include = |more: &str| format!("include: [{{path: sub/c.yml, {more}}}]");
        for (top, dotenv, expected) in [
            (build("${FILE}"), &b"TITLE=Caf\xe9\nFILE: Dev"[..], "Dev"),
            (build("$FILE.two"), b"FILE=${UNSET:-Dev}", "Dev.two"),
            (build("${UNSET:-${FILE}}"), b"FILE=Dev two", "Dev two"),
            (include(""), b"", "sub/Inner"),
            (include(""), b"FILE=Outer", "sub/Outer"),
            (include("env_file: other.env"), b"", "sub/Other"),
            (include("project_directory: ."), b"FILE=Dev", "Dev"),
        ] {
            let root = tempfile::tempdir().unwrap();
            let write = |path: &str, bytes: &[u8]| files::write(&root.path().join(path), bytes, 0o644).unwrap();
            write("c.yml", top.as_bytes());
            write(".env", dotenv);
            write("other.env", b"FILE=Other");
            write("sub/c.yml", build("$FILE").as_bytes());
            write("sub/.env", b"FILE=Inner");
            write(expected, b"");
            let mut covered = Vec::new();
            read(&[root.path().join("c.yml")], &Invocation::default(), &mut covered).unwrap();
            assert!(covered.iter().any(|(file, _)| *file == root.path().join(expected)), "{top}");
        }
    }
}
