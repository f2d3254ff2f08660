//! `dockerComposeFile`. Compose reads the files to run them; this reads them only to know what trust must
//! cover, and what to show.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Place;
use super::keys::Keys;
use super::variables::substitute;
use crate::common::model::dev_container::{Compose, Fields, merge};
use crate::common::model::report::{Failure, Result, closest};
use crate::host::config::paths::resolve;
use crate::host::state::{dotenv, text, yaml};

/// With those that they include and extend.
const MAX_FILES: usize = 64;

pub fn read(keys: &mut Keys<'_>, place: &Place<'_>, covered: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<Compose> {
    let wanted = "a path, or a list of paths";
    let written = keys.take::<Value>("dockerComposeFile", wanted)?.unwrap_or_default();
    let files: Vec<PathBuf> = strings(&written).map(|file| resolve(keys.directory(), file)).collect();
    if files.is_empty() {
        return Err(keys.fault("dockerComposeFile", wanted));
    }
    let mut reader = Reader { place, covered, services: Fields::new(), name: None, opened: 0 };
    reader.project(&files)?;
    let Reader { services, name, .. } = reader;

    let service: Option<String> = keys.take("service", "a service's name")?;
    let service =
        service.ok_or_else(|| keys.fault("dockerComposeFile", "a `service` beside it, in which commands run"))?;
    let run_services: Vec<String> = keys.take("runServices", "a list of services")?.unwrap_or_default();
    let known: Vec<&str> = services.keys().map(String::as_str).collect();
    let named = [("service", &service)].into_iter().chain(run_services.iter().map(|name| ("runServices", name)));
    for (key, name) in named {
        if !known.contains(&name.as_str()) {
            let hint = closest(name, &known)
                .map_or(format!("they have {}", known.join(", ")), |meant| format!("did you mean `{meant}`?"));
            return Err(keys.fault(key, &format!("services of the compose files, and `{name}` is none")).hint(hint));
        }
    }
    let profile = |name: &String| strings(&services[name]["profiles"]).next().map(String::from);
    Ok(Compose {
        profiles: run_services.iter().chain([&service]).filter_map(profile).collect(),
        files,
        service,
        run_services,
        overrides_command: keys.take("overrideCommand", "true or false")?.unwrap_or(false),
        ports: Vec::new(),
        name,
        summary: services.iter().map(|(name, service)| (name.clone(), summary(service))).collect(),
    })
}

struct Reader<'a> {
    place: &'a Place<'a>,
    covered: &'a mut Vec<(PathBuf, Vec<u8>)>,
    services: Fields,
    name: Option<String>,
    opened: usize,
}

/// What the variables in a project's files stand for, besides the caller's own.
type Defaults = BTreeMap<String, String>;

impl Reader<'_> {
    /// Files that are merged. Their paths are from the first one's directory, which also has their `.env`.
    fn project(&mut self, files: &[PathBuf]) -> Result<()> {
        let (base, first) = (files[0].parent().unwrap_or(Path::new("/")), self.covered.len());
        let env_file = base.join(".env");
        let env_text = text::read_if_there(&env_file)?.unwrap_or_default();
        let defaults: Defaults = dotenv::variables(&env_text);
        let mut services = Fields::new();
        for file in files {
            let document = self.open(file)?;
            // Compose ignores the name of a project that is included.
            if first == 0 {
                let given = defaults.get("COMPOSE_PROJECT_NAME").map(String::as_str).or(document["name"].as_str());
                self.name = given.map(String::from).or(self.name.take());
            }
            for entry in document["include"].as_array().into_iter().flatten() {
                let from = |written: &Value| -> Vec<PathBuf> {
                    strings(written).map(|path| resolve(base, &self.filled(path, &defaults))).collect()
                };
                let (paths, env_files) = (from(entry.get("path").unwrap_or(entry)), from(&entry["env_file"]));
                env_files.iter().try_for_each(|file| self.cover(file))?;
                (!paths.is_empty()).then(|| self.project(&paths)).transpose()?;
            }
            for (name, service) in document["services"].as_object().into_iter().flatten() {
                let service = self.service(service, &document, base, &defaults)?;
                merge(&mut services, Fields::from_iter([(name.clone(), service.into())]));
            }
        }
        for build in services.values().filter_map(|service| service.get("build")) {
            let context = build["context"].as_str().map_or(base, Path::new);
            let dockerfile =
                resolve(context, &self.filled(build["dockerfile"].as_str().unwrap_or("Dockerfile"), &defaults));
            dockerfile.is_file().then(|| self.cover(&dockerfile)).transpose()?;
        }
        let used = used_lines(&env_text, &self.covered[first..]);
        self.covered.extend((!used.is_empty()).then(|| (env_file, used.into_bytes())));
        merge(&mut self.services, services);
        Ok(())
    }

    /// With what it extends, and its build's context as a full path.
    fn service(&mut self, service: &Value, document: &Value, base: &Path, defaults: &Defaults) -> Result<Fields> {
        let mut own = service.as_object().cloned().unwrap_or_default();
        if let Some(build) = own.get_mut("build") {
            if build.is_string() {
                *build = serde_json::json!({ "context": build });
            }
            if let Some(context) = build.get_mut("context").filter(|context| context.is_string()) {
                let written = self.filled(context.as_str().unwrap_or_default(), defaults);
                *context =
                    if written.contains("://") { written } else { resolve(base, &written).display().to_string() }
                        .into();
            }
        }
        let extends = &service["extends"];
        let Some(name) = extends.as_str().or(extends["service"].as_str()) else { return Ok(own) };
        let mut extended = match extends["file"].as_str().map(|file| resolve(base, &self.filled(file, defaults))) {
            Some(file) => {
                let other = self.open(&file)?;
                self.service(&other["services"][name], &other, file.parent().unwrap_or(base), defaults)?
            }
            None => {
                let mut rest = document.clone();
                // Without it, a service that extends itself comes to an end.
                let parent = rest["services"].get_mut(name).map(Value::take).unwrap_or_default();
                self.service(&parent, &rest, base, defaults)?
            }
        };
        merge(&mut extended, own);
        Ok(extended)
    }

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
        let mut all = Fields::new();
        documents.iter().filter_map(Value::as_object).for_each(|document| merge(&mut all, document.clone()));
        Ok(all.into())
    }

    fn cover(&mut self, file: &Path) -> Result<()> {
        if self.covered.iter().all(|(known, _)| known != file) {
            self.covered.push((file.into(), text::bytes(file)?));
        }
        Ok(())
    }

    /// `${NAME}`, with `:-default` or the like, and `$NAME` as a whole part of a path.
    fn filled(&self, path: &str, defaults: &Defaults) -> String {
        let value =
            |name: &str| self.place.invocation.text_variable(name).map(String::from).or(defaults.get(name).cloned());
        let braced = substitute(path, &|reference| {
            let (name, rest) = reference.split_at(reference.find([':', '-', '?']).unwrap_or(reference.len()));
            let default = rest.trim_start_matches(':').strip_prefix('-').unwrap_or_default();
            Some(value(name).filter(|value| !value.is_empty()).unwrap_or(default.into()))
        });
        let part = |part: &str| part.strip_prefix('$').map_or(part.into(), |name| value(name).unwrap_or_default());
        braced.split('/').map(part).collect::<Vec<String>>().join("/")
    }
}

fn strings(written: &Value) -> impl Iterator<Item = &str> {
    written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// A `.env` also holds the app's own settings, and those can change without trust.
fn used_lines(env: &str, files: &[(PathBuf, Vec<u8>)]) -> String {
    let texts: Vec<_> = files.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).chain([env.into()]).collect();
    let is_used = |line: &&str| {
        let name = line.trim().trim_start_matches("export ").split(['=', ':']).next().unwrap_or_default().trim();
        let is_referred_to =
            [format!("${name}"), format!("${{{name}")].iter().any(|use_| texts.iter().any(|text| text.contains(use_)));
        // An open quote changes what the next lines mean.
        let spans_lines = ['"', '\''].iter().any(|&quote| line.matches(quote).count() % 2 == 1);
        !name.is_empty() && !name.starts_with('#') && (is_referred_to || spans_lines || name.starts_with("COMPOSE_"))
    };
    env.lines().filter(is_used).map(|line| format!("{line}\n")).collect()
}

fn summary(service: &Value) -> String {
    let mut parts: Vec<String> = Vec::new();
    match service.get("build") {
        Some(build) => parts.push(format!("built in {}", build["context"].as_str().unwrap_or("."))),
        None => parts.extend(service["image"].as_str().map(String::from)),
    }
    for volume in service["volumes"].as_array().into_iter().flatten() {
        let source = volume.as_str().and_then(|volume| Some(volume.split_once(":/")?.0)).or(volume["source"].as_str());
        parts.extend(
            source.filter(|source| source.starts_with(['/', '.', '~', '$'])).map(|source| format!("mounts {source}")),
        );
    }
    parts.extend((service["privileged"] == true).then(|| "privileged".into()));
    for key in ["cap_add", "security_opt", "devices", "network_mode", "pid", "ipc"] {
        parts.extend(strings(&service[key]).map(|value| format!("{key} {value}")));
    }
    parts.join(", ")
}
